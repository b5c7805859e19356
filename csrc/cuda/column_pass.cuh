// The column half of a transform: one warp, 512 words, whole columns.
//
// Between the passes a limb is stored as [row / 4][column][row % 4], so that two columns of four
// rows are one 32-byte sector, and the four rows of a row pass are contiguous.
//
// The tile is two halves of 256: even and odd columns, or the two halves of a column of 512. Short
// columns lie end to end in their half, and the first stage leaves out layers.
#pragma once

#include "common/butterflies.hpp"
#include "common/order.hpp"
#include "cuda/engines.cuh"

namespace fhe::cuda {

// In shared memory a tile is four padded segments of 128 words, free of bank conflicts both ways.
constexpr int kSegment = 136, kColumnWords = 3 * kSegment + 128;

FHE_DEVICE int tile_offset(int half, int high, int low) {
  return (low >> 2) * kSegment + 8 * high + 4 * half + (low & 3);
}

// Where `row` of the tile's `column` is.
FHE_DEVICE int coefficient_offset(int log_rows, int row, int column) {
  const int x = ((column >> 1 << log_rows) + row) & 255;
  return tile_offset((column & 1) + (row >> 8), x >> 4, x & 15);
}

// `LogN` is the ring's, or 0 for any ring.
template <class Engine, int LogN = 0>
class ColumnPass {
 public:
  FHE_DEVICE explicit ColumnPass(const Tables& tables)
      : engine_(tables),
        primes_(tables.primes),
        log_rows_((LogN ? LogN : tables.log_n) - kLogRow) {}

  // Where a lane's quads of tile `index` of a half-done limb are.
  template <class T>
  FHE_DEVICE auto between(T* limb, int index) const {
    T* first = limb + (4 * index << (kLogColumnTile - log_rows_));
    return addresses(engine_, false, first, [log_rows = log_rows_, tall = tall()](Place p) {
      const unsigned half = p.vector & 1, x = 16 * (p.vector >> 1);
      const unsigned row = tall ? 256 * half + x : x & ((1 << log_rows) - 1);
      const unsigned column = tall ? 0 : 2 * (x >> log_rows) + half;
      return (row + p.element) * kRow + 4 * column;
    });
  }

  // From coefficients below 4q in `tile`, which is overwritten, to tile `index` of `out`.
  FHE_DEVICE void forward(Word* out, int index, Word* tile, int prime, const Modulus& q) const {
    const PrimeTables& t = primes_[2 * prime];
    Words v;
    if (tall()) top_layer<true>(tile, t, q);
    if (depth() > 0) {
      load_words<Cache::Plain>(v, strided(tile));
      first_stage<true>(v, t, q);
      store_words(v, strided(tile));
      __syncwarp();
    }
    load_quads<Cache::Plain>(v, runs(tile));
    second_stage<true>(v, t, q);
    store_quads(v, between(out, index));
  }

  // From words below 2q in tile `index` of `in` to coefficients times `factor`, below q, in `tile`.
  template <Cache Policy>
  FHE_DEVICE void inverse(Word* tile, const Word* in, int index, int prime, const Modulus& q,
                          Constant factor) const {
    const PrimeTables& t = primes_[2 * prime + 1];
    Words v;
    load_quads<Policy>(v, between(in, index));
    second_stage<false>(v, t, q);
    store_quads(v, runs(tile));
    __syncwarp();
    load_words<Cache::Plain>(v, strided(tile));
    if (depth() > 0) first_stage<false>(v, t, q);
    each_word(v, [&](int, int, Word& x) { x = q.mul(x, factor); });
    store_words(v, strided(tile));
    if (tall()) top_layer<false>(tile, t, q);
  }

 private:
  FHE_DEVICE bool tall() const { return log_rows_ > 8; }
  FHE_DEVICE int depth() const { return tall() ? 4 : log_rows_ - 4; }

  // First-stage vector 2c + h is words c, c + 16, ... of half h. Second-stage vector 2i + h is its
  // sixteenth i.
  FHE_DEVICE auto strided(Word* tile) const {
    return addresses(engine_, true, tile,
                     [](Place p) { return tile_offset(p.vector & 1, p.element, p.vector >> 1); });
  }
  FHE_DEVICE auto runs(Word* tile) const {
    return addresses(engine_, false, tile,
                     [](Place p) { return p.element / 4 * kSegment + 4 * p.vector; });
  }

  template <bool Forward>
  FHE_DEVICE void first_stage(Words& v, const PrimeTables& t, const Modulus& q) const {
    const auto slot = [](int vector) { return vector & 1; };
    const Stage<2, decltype(slot)> stage{t.column_first, t.column_first_matrix, slot, depth()};
    engine_.template run<Forward>(v, stage, q);
  }

  template <bool Forward>
  FHE_DEVICE void second_stage(Words& v, const PrimeTables& t, const Modulus& q) const {
    constexpr int kNextTable = sizeof t.column_second[0] / sizeof(Pair);
    const auto slot = [&](int vector) {
      return (vector >> 1) + (tall() ? kNextTable * (vector & 1) : 0);
    };
    const Stage<16, decltype(slot)> stage{t.column_second[0], t.second_matrix, slot};
    engine_.template run<Forward>(v, stage, q);
  }

  template <bool Forward>
  static FHE_DEVICE void top_layer(Word* tile, const PrimeTables& t, const Modulus& q) {
    const Constant w = load<Cache::Table>(t.top[0].at + 1);
    __syncwarp();
    for (int x = lane_index(); x < 256; x += 32) {
      Word* pair = tile + tile_offset(0, x >> 4, x & 15);
      Word a = pair[0], b = pair[4];
      butterfly<Forward>(a, b, w, q);
      pair[0] = Forward ? a : q.below_q(a);
      pair[4] = Forward ? b : q.below_q(b);
    }
    __syncwarp();
  }

  Engine engine_;
  const PrimeTables* primes_;
  int log_rows_;
};

}  // namespace fhe::cuda
