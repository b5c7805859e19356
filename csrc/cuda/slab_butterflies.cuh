// The phases of slabs.cuh by butterflies. A thread holds 32 words, so a twiddle serves two vectors.
#pragma once

#include "cuda/engines.cuh"
#include "cuda/slabs.cuh"

namespace fhe::cuda {

// What the rows need. A row's own exchange has four runs of quads, kQuadStride apart.
constexpr int kButterflyRow = 272, kQuadStride = 68;

// One thread's share of a limb, for Slabs S.
template <class S, bool Forward>
class SlabButterflies {
  using Top = Vectors<S::kSlabs>;

 public:
  FHE_DEVICE SlabButterflies(const Tables& tables, const Limb& limb)
      : q_(limb.q),
        prime_(tables.primes[2 * limb.prime + !Forward]),
        rows_(tables.rows[((2 * limb.prime + !Forward) << (S::kLogN - kLogRowTile)) + tile()]) {}

  // From any words in `in`, to words below 4q in the slabs of the blocks that own them.
  FHE_DEVICE void forward_top(const Word* in) const {
    Top top;
    top.template load_runs<Cache::Once>([&](int g, int e) { return in + natural(g, e); });
    top.bring_below(2 * q_.twice, q_);
    top.template layers<true>(prime_.top, 1, q_);
    const int place = S::rank() * S::kShare + shared_place(0);
    Word* first = shared_memory() + S::offset(place / kRow, place % kRow);
    S::await_open();
    top.give([&](int g, int slab, auto run) {
      const int row = g * (S::kThreads * Top::kWidth / kRow);
      S::send(slab / S::kOwnSlabs, first, slab % S::kOwnSlabs * S::kSlabStride + S::offset(row, 0),
              run);
    });
  }

  // From gathered words below 2q, to residues in `out`.
  FHE_DEVICE void inverse_top(Word* out) const {
    Top top;
    top.template load_runs<Cache::Plain>([&](int g, int slab) {
      return shared_memory() + S::gathered(slab, g * S::kThreads * Top::kWidth) +
             S::gathered(0, shared_place(0));
    });
    top.template layers<false>(prime_.top, 1, q_);
    top.each([&](Word& y) { y = q_.below_q(y); });
    top.store_runs([&](int g, int e) { return out + natural(g, e); });
  }

  // In place, on words below 4q.
  FHE_DEVICE void forward_columns() const {
    Vectors<16> x;
    x.load_runs<Cache::Plain>(columns());
    column_stage(x);
    x.store_runs(columns());
  }

  // From words below 2q in the slabs, which it opens, to the blocks that gather them.
  FHE_DEVICE void inverse_columns() const {
    Vectors<16> x;
    x.load_runs<Cache::Plain>(columns());
    __syncthreads();
    S::open();
    column_stage(x);
    Word* first = shared_memory() + S::gathered(S::slab(), 2 * (threadIdx.x % kSlabThreads));
    S::await_open();
    x.give([&](int, int row, auto run) {
      S::send(row * kRow / S::kShare, first, S::gathered(0, row * kRow % S::kShare), run);
    });
  }

  // From any words in a warp's rows, to residues in `out`.
  FHE_DEVICE void forward_rows(Word* out) const {
    Vectors<16> x;
    x.load_runs<Cache::Plain>(strided());
    twisted_stage(x);
    __syncwarp();
    x.store_runs(scattered());
    __syncwarp();
    FHE_UNROLL
    for (int k = 0; k < 2; k++) load_quads<Cache::Plain>(x.v[k], runs(k));
    last_stage(x);
    x.each([&](Word& y) { y = q_.below_q(q_.below_2q(y)); });
    FHE_UNROLL
    for (int k = 0; k < 2; k++) store_quads(x.v[k], values(out, k));
  }

  // From any words in `in`, to words below 2q in a warp's rows.
  FHE_DEVICE void inverse_rows(const Word* in) const {
    Vectors<16> x;
    FHE_UNROLL
    for (int k = 0; k < 2; k++) load_quads<Cache::Once>(x.v[k], values(in, k));
    x.bring_below(q_.twice, q_);
    last_stage(x);
    FHE_UNROLL
    for (int k = 0; k < 2; k++) store_quads(x.v[k], runs(k));
    __syncwarp();
    x.load_runs<Cache::Plain>(scattered());
    twisted_stage(x);
    __syncwarp();
    x.store_runs(strided());
  }

 private:
  static FHE_DEVICE int tile() { return S::rank() * (S::kThreads / 32) + threadIdx.x / 32; }
  static FHE_DEVICE int shared_place(int g) {
    return (g * S::kThreads + threadIdx.x) * Top::kWidth;
  }
  static FHE_DEVICE int natural(int g, int slab) {
    return slab * kSlab + S::rank() * S::kShare + shared_place(g);
  }

  // Two columns of a slab.
  static FHE_DEVICE auto columns() {
    Word* first = shared_memory() + threadIdx.x / kSlabThreads * S::kSlabStride +
                  S::offset(0, 2 * (threadIdx.x % kSlabThreads));
    return [=](int, int row) { return first + S::offset(row, 0); };
  }

  // Of the block's rows, which must be one of this warp's.
  static FHE_DEVICE Word* row(unsigned index) {
    static_assert(S::kRowStride == kButterflyRow);
    return shared_memory() + index * kButterflyRow + threadIdx.x / 32 * S::kWarpPad;
  }

  // Columns 2c + 16e and the next of a row, as they lie before the row's own exchange and after it.
  static FHE_DEVICE auto strided() {
    Word* first = row(threadIdx.x / 8) + threadIdx.x % 8 * 2;
    return [=](int, int e) { return first + 16 * e; };
  }
  static FHE_DEVICE auto scattered() {
    Word* first = row(threadIdx.x / 8) + threadIdx.x % 8 / 2 * kQuadStride + threadIdx.x % 2 * 2;
    return [=](int, int e) { return first + 4 * e; };
  }

  // The same sixteenth of two rows.
  static FHE_DEVICE auto runs(int k) {
    Word* first = row(threadIdx.x / 16 * 2 + k) + threadIdx.x % 16 * 4;
    return [=](int j) { return first + j * kQuadStride; };
  }
  template <class T>
  static FHE_DEVICE auto values(T* limb, int k) {
    T* first = limb + S::rank() * S::kOwnSlabs * kSlab + threadIdx.x / 16 * 2 * kRow +
               threadIdx.x % 16 * 4;
    return [=](int j) { return first + k * kRow + 64 * j; };
  }

  FHE_DEVICE void column_stage(Vectors<16>& x) const {
    x.layers<Forward>(prime_.column_second[S::slab() / 16].layered[0] + S::slab() % 16, 16, q_);
  }

  FHE_DEVICE void twisted_stage(Vectors<16>& x) const {
    const unsigned row = threadIdx.x / 8 % 4;
    if constexpr (!Forward) x.layers<false, 2>(rows_.first.layered[0] + row, 4, q_);
    FHE_UNROLL
    for (int k = 0; k < 2; k++) {
      const Pair twist = load<Cache::Table>(rows_.twist + 4 * (threadIdx.x % 8 * 2 + k) + row);
      twisted_layer<Forward>(x.v[k], twist, q_);
    }
    if constexpr (Forward) x.layers<true, 2>(rows_.first.layered[0] + row, 4, q_);
  }

  FHE_DEVICE void last_stage(Vectors<16>& x) const {
    x.layers<Forward>(prime_.row_second.layered[0] + threadIdx.x % 16, 16, q_);
  }

  const Modulus q_;
  const PrimeTables& prime_;
  const RowTables& rows_;
};

}  // namespace fhe::cuda
