// The phases of slabs.cuh as products on INT8 tensor cores.
//
// The top stage and a slab's column stage have matrices that hold their twiddles. The rows are too
// many for that, so both of their stages use the top's matrix, between products with twiddles.
#pragma once

#include "cuda/slabs.cuh"
#include "cuda/tiles.cuh"

namespace fhe::cuda {

// One thread's share of a limb, for Slabs S whose spare words are a matrix for each slab and, if
// the top stage or the rows are wanted, one more. The top stage needs 16 slabs. Each phase takes
// any words, and gives words below 2q unless it says otherwise.
template <class S, bool Forward>
class SlabProducts {
 public:
  FHE_DEVICE SlabProducts(const SlabTables* tables, const Limb& limb)
      : q_(limb.q), common_(tables + (2 * limb.prime + !Forward) * (1 + S::kSlabs)) {}

  FHE_DEVICE void fetch_matrices() const {
    const auto fetch = [](Word* to, const Word* from, unsigned thread, int threads) {
      FHE_UNROLL
      for (int i = 0; i < kMatrixWords; i += 4 * threads)
        copy_quad_async(to + i + 4 * thread, from + i + 4 * thread);
    };
    fetch(slab_matrix(), own().matrix, threadIdx.x % kSlabThreads, kSlabThreads);
    if (S::kMore && (4 * S::kThreads <= kMatrixWords || 4 * threadIdx.x < kMatrixWords))
      fetch(common_matrix(), common_->matrix, threadIdx.x, S::kThreads);
  }

  // A barrier of the block must follow.
  static FHE_DEVICE void await_matrices() {
    await_copies();
    publish_to_products();
  }

  // From `in`, to the slabs of the blocks that own them. It awaits the matrices.
  FHE_DEVICE void forward_top(const Word* in) const {
    Vectors<4> x;
    x.load_runs<Cache::Once>(natural(in));
    // The loads start before the wait, so that the two waits are one.
    x.each([](Word& y) { pin(y); });
    keep_order();
    await_matrices();
    __syncthreads();
    const unsigned place = S::rank() * S::kShare + top_place();
    Word* first = shared_memory() + S::offset(place / kRow, place % kRow);
    give_products(x, common_matrix(), q_, [&](int group, int e, Run<4> run) {
      if (group == 0 && e == 0) S::await_open();
      S::send(4 / S::kOwnSlabs * t() + e / S::kOwnSlabs, first,
              e % S::kOwnSlabs * S::kSlabStride + 32 * group, run);
    });
  }

  // From gathered words, to residues in `out`.
  FHE_DEVICE void inverse_top(Word* out) const {
    const Word* first = shared_memory() + S::gathered(4 * t(), 0) + top_place();
    Vectors<4> x;
    x.load_runs<Cache::Plain>([&](int group, int e) { return first + S::gathered(e, 32 * group); });
    give_products(x, common_matrix(), q_, [&, to = natural(out)](int group, int e, Run<4> run) {
      FHE_UNROLL
      for (Word& y : run.at) y = q_.below_q(y);
      store(to(group, e), run);
    });
  }

  // In place.
  FHE_DEVICE void forward_columns() const {
    Word* first = columns(2);
    _Pragma("unroll 1") for (int tile = 0; tile < 4; tile++) {
      Tile x;
      x.load_pairs(first + 16 * tile, S::kRowStride);
      x.multiply(slab_matrix(), q_);
      x.store_pairs(first + 16 * tile, S::kRowStride);
    }
  }

  // From the slabs, which it opens, to the blocks that gather them.
  FHE_DEVICE void inverse_columns() const {
    Vectors<4> x;
    x.load_runs<Cache::Plain>(
        [first = columns(4)](int group, int e) { return first + S::offset(e, 32 * group); });
    __syncthreads();
    S::open();
    const unsigned place = 4 * t() * kRow + column(4);
    Word* first = shared_memory() + S::gathered(S::slab(), place % S::kShare);
    give_products(x, slab_matrix(), q_, [&](int group, int e, Run<4> run) {
      if (group == 0 && e == 0) S::await_open();
      const int step = e * kRow + 32 * group;
      S::send(place / S::kShare + step / S::kShare, first, step % S::kShare, run);
    });
  }

  // From a warp's rows, to residues in `out`. A tile is one row.
  FHE_DEVICE void forward_rows(Word* out) const {
    _Pragma("unroll 1") for (int row = 0; row < 4; row++) {
      Tile x;
      x.load_pairs(strided(row), 16);
      first_powers(x, row);
      x.multiply(common_matrix(), q_);
      twist(x, row);
      x.store_pairs(strided(row), 16);
      __syncwarp();
      x.load_quads(runs(row), S::offset(0, 128));
      second_powers(x);
      x.multiply(common_matrix(), q_);
      x.each([&](int, int, Word& y) { y = q_.below_q(y); });
      x.store_quads(values(out) + row * kRow, 32);
    }
  }

  // From `in`, to a warp's rows. It awaits the matrices.
  FHE_DEVICE void inverse_rows(const Word* in) const {
    FHE_UNROLL
    for (int i = 0; i < 8; i++) {
      copy_quad_async(runs(i / 2) + S::offset(0, i % 2 * 128),
                      values(in) + i / 2 * kRow + i % 2 * 32);
    }
    await_matrices();
    __syncthreads();
    _Pragma("unroll 1") for (int row = 0; row < 4; row++) {
      Tile x;
      x.load_quads(runs(row), S::offset(0, 128));
      x.multiply(Operand(x.v, q_), common_matrix(), q_);
      second_powers(x);
      x.store_quads(runs(row), S::offset(0, 128));
      __syncwarp();
      x.load_pairs(strided(row), 16);
      twist(x, row);
      x.multiply(common_matrix(), q_);
      first_powers(x, row);
      x.store_pairs(strided(row), 16);
    }
  }

 private:
  static FHE_DEVICE unsigned g() { return lane_index() / 4; }
  static FHE_DEVICE unsigned t() { return threadIdx.x % 4; }
  static FHE_DEVICE unsigned warp() { return threadIdx.x / 32; }
  static FHE_DEVICE Word* slab_matrix() {
    return S::spare() + unsigned(warp_index()) / 4 * kMatrixWords;
  }
  static FHE_DEVICE Word* common_matrix() { return S::spare() + S::kOwnSlabs * kMatrixWords; }
  FHE_DEVICE const SlabTables& own() const { return common_[1 + S::slab()]; }

  // In the top stage a vector is one place of the block's share, in every slab.
  static FHE_DEVICE unsigned top_place() { return 64 * warp() + 4 * g(); }
  template <class T>
  static FHE_DEVICE auto natural(T* limb) {
    static_assert(S::kSlabs == 16);
    T* first = limb + (4 * t() * kSlab + S::rank() * S::kShare + top_place());
    return [=](int group, int e) { return first + (e * kSlab + 32 * group); };
  }

  // A warp has 64 columns of its slab, and a lane moves `width` neighbours at a time.
  static FHE_DEVICE unsigned column(int width) { return warp() % 4 * 64 + width * g(); }
  static FHE_DEVICE Word* columns(int width) {
    return shared_memory() + warp() / 4 * S::kSlabStride + S::offset(4 * t(), column(width));
  }

  // A row's first stage has columns c, c + 16, ... as vector c, and its second has the sixteenths.
  static FHE_DEVICE Word* strided(int row) {
    return shared_memory() + S::offset(4 * warp(), 64 * t() + 2 * g()) + row * S::kRowStride;
  }
  static FHE_DEVICE Word* runs(int row) {
    return shared_memory() + S::offset(4 * warp(), 4 * lane_index()) + row * S::kRowStride;
  }
  template <class T>
  static FHE_DEVICE T* values(T* limb) {
    return limb + (S::rank() * S::kOwnSlabs * kSlab + 4 * warp() * kRow + 64 * t() + 4 * g());
  }

  // The lane's vectors have their powers `stride` pairs apart.
  FHE_DEVICE void powers(Tile& x, const Pair* first, int stride) const {
    x.each([&](int k, int e, Word& y) {
      y = q_.mul_lazy(y, load<Cache::Table>(first + e / 2 * 64 + k * stride).at[e % 2]);
    });
  }
  FHE_DEVICE void first_powers(Tile& x, int row) const {
    powers(x, own().powers[0] + (warp() % 4 * 16 + t()) + 4 * row, 0);
  }
  FHE_DEVICE void second_powers(Tile& x) const { powers(x, common_->powers[0] + lane_index(), 32); }
  FHE_DEVICE void twist(Tile& x, int row) const {
    const Pair pair = load<Cache::Table>(own().twist + (warp() % 4 * 32 + g()) + 8 * row);
    x.each([&](int k, int, Word& y) { y = q_.mul_lazy(y, pair.at[k]); });
  }

  const Modulus q_;
  const SlabTables* const common_;
};

}  // namespace fhe::cuda
