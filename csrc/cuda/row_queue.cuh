// Row tiles on their way into shared memory, so that a block computes while they travel.
#pragma once

#include "cuda/row_pass.cuh"

namespace fhe::cuda {

// Holds one half-done tile and both parts of a key. Each warp fetches just what it reads itself.
template <class Engine>
class RowQueue {
  // A load from global memory waits behind the copies before it, even if it hits L1. So butterflies
  // keep their twiddles here too.
  static constexpr bool kHoldsTwiddles = std::is_same_v<Engine, Butterfly>;
  static constexpr int kStride = kHoldsTwiddles ? 64 : 72;  // between a half-done vector's elements
  static constexpr int kTileWords = 16 * kStride + 2 * kRowTile;

 public:
  static constexpr int kWords = kTileWords + kHoldsTwiddles * sizeof(RowTwiddles) / 4;

  FHE_DEVICE RowQueue(const RowPass<Engine>& pass, Word* space)
      : pass_(pass),
        columns_(space + (threadIdx.x & 32)),
        key_(space + 16 * kStride + 4 * threadIdx.x),
        twiddles_(*reinterpret_cast<RowTwiddles*>(space + kTileWords)) {}

  // Once, before the first tile is taken.
  FHE_DEVICE void request_twiddles() {
    if constexpr (kHoldsTwiddles) twist_ = pass_.request_twiddles(twiddles_);
  }

  FHE_DEVICE void request_columns(const Word* limb) {
    const int element = lane_index() / 8, vector = lane_index() % 8 * 4;
    const Word* from = requested_ = limb + pass_.start() + (threadIdx.x & 32);
    FHE_UNROLL
    for (int j = 0; j < 4; j++) {
      copy_quad_async(columns_ + (element + 4 * j) * kStride + vector,
                      from + (element + 4 * j) * 64 + vector, true);
    }
  }

  // The input of a forward pass. After this the tile is gone from memory too, and the next can be
  // requested.
  FHE_DEVICE void take_columns(Words& v) const {
    await_copies();
    kHoldsTwiddles ? __syncthreads() : __syncwarp();
    load_words<Cache::Plain>(v, addresses(pass_.engine(), true, columns_,
                                          [](Place p) { return p.vector + kStride * p.element; }));
    __syncwarp();
    if (lane_index() < 16) discard_line(requested_ + 64 * lane_index());
  }

  // The forward pass of what was just taken.
  FHE_DEVICE void forward(Words& v) const {
    kHoldsTwiddles ? pass_.forward(v, twiddles_, twist_) : pass_.forward(v);
  }

  FHE_DEVICE void request_key(int part, const Word* limb, bool last_use) const {
    FHE_UNROLL
    for (int j = 0; j < 4; j++) copy_quad_async(key_slot(part, j), pass_.values(limb)(j), last_use);
  }

  // Once it has arrived.
  FHE_DEVICE Quad key(int part, int j) const { return load_quad(key_slot(part, j)); }

  // Once the key is used, kRowTile words for other work, after a barrier.
  FHE_DEVICE Word* spare() const { return key_ - 4 * threadIdx.x; }

 private:
  FHE_DEVICE Word* key_slot(int part, int j) const {
    return key_ + (4 * part + j) * 4 * kRowThreads;
  }

  const RowPass<Engine>& pass_;
  Word *columns_, *key_;
  RowTwiddles& twiddles_;
  Pair twist_;
  const Word* requested_ = nullptr;
};

}  // namespace fhe::cuda
