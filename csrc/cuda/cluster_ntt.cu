// A transform that crosses global memory once, with the limb spread over a cluster of blocks.
//
// The top layers split a limb into slabs of 16 rows, and each slab is sent to the block that
// finishes it in three radix-16 stages. A thread holds 32 words, so a twiddle serves two vectors.
#include "cuda/cluster.cuh"
#include "cuda/engines.cuh"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/vectors.cuh"

namespace fhe::cuda {
namespace {

constexpr int kLogSlab = 12, kSlab = 1 << kLogSlab, kSlabThreads = kSlab / 32;
// The padding keeps every exchange free of bank conflicts.
constexpr int kRowStride = 272, kQuadStride = 68, kSlabStride = 16 * kRowStride;

template <int LogN>
struct Shape {
  static constexpr int kSlabs = 1 << (LogN - kLogSlab);
  // Four slabs a block spare 2^14 its cluster, and keep that of 2^17 to the portable eight blocks.
  static constexpr int kWanted = LogN == 17 || LogN == 14 ? 4 : 2;
  static constexpr int kOwnSlabs = kSlabs < kWanted ? kSlabs : kWanted;
  static constexpr int kBlocks = kSlabs / kOwnSlabs, kThreads = kOwnSlabs * kSlabThreads;
  static constexpr int kSharedWords = kOwnSlabs * kSlabStride + Mailbox::kWords;
};

// One thread's share of a limb.
template <int LogN, bool Forward>
class Transform : Shape<LogN> {
  using S = Shape<LogN>;
  using Top = Vectors<S::kSlabs>;
  static constexpr int kShare = kSlab / S::kBlocks;  // of each slab, in a block's top layers

 public:
  FHE_DEVICE Transform(const Tables& tables, const Limb& limb)
      : q_(limb.q),
        prime_(tables.primes[2 * limb.prime + !Forward]),
        rows_(tables.rows[((2 * limb.prime + !Forward) << (LogN - kLogRowTile)) + tile()]) {}

  FHE_DEVICE void forward(Word* out, const Word* in) const {
    open();
    take_turn();

    // The top layers, whose results go to the blocks that own their slabs.
    Top top;
    top.template load_runs<Cache::Once>([&](int g, int e) { return in + natural(g, e); });
    top.bring_below(2 * q_.twice, q_);
    top.template layers<true>(prime_.top, 1, q_);
    const int place = rank() * kShare + shared_place(0);
    Word* first = shared_memory() + place / kRow * kRowStride + place % kRow;
    exchange(top, first, [&](int g, int slab) {
      return Destination{
          slab / S::kOwnSlabs,
          slab % S::kOwnSlabs * kSlabStride + g * (S::kThreads * Top::kWidth / kRow) * kRowStride};
    });

    // Three radix-16 stages: one down a slab's columns, and two along each row.
    Vectors<16> x;
    x.load_runs<Cache::Plain>(columns());
    column_stage(x);
    x.store_runs(columns());
    __syncthreads();
    x.load_runs<Cache::Plain>(strided());
    twisted_stage(x);
    __syncwarp();
    x.store_runs(scattered());
    __syncwarp();
    FHE_UNROLL
    for (int k = 0; k < 2; k++) load_quads<Cache::Plain>(x.v[k], runs(k));
    last_stage(x);

    // Reduce from below 4q, and store.
    x.each([&](Word& y) { y = q_.below_q(q_.below_2q(y)); });
    FHE_UNROLL
    for (int k = 0; k < 2; k++) store_quads(x.v[k], values(out, k));
  }

  FHE_DEVICE void inverse(Word* out, const Word* in) const {
    take_turn();

    // Three radix-16 stages: two along each row, and one down a slab's columns.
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
    __syncthreads();
    x.load_runs<Cache::Plain>(columns());
    __syncthreads();
    open();
    column_stage(x);

    // Each block gathers its share of every slab, and finishes with the top layers.
    Word* first = shared_memory() + slab() * kShare + 2 * (threadIdx.x % kSlabThreads);
    exchange(x, first,
             [](int, int row) { return Destination{row * kRow / kShare, row * kRow % kShare}; });
    Top top;
    top.template load_runs<Cache::Plain>(
        [&](int g, int slab) { return shared_memory() + slab * kShare + shared_place(g); });
    top.template layers<false>(prime_.top, 1, q_);
    top.each([&](Word& y) { y = q_.below_q(y); });
    top.store_runs([&](int g, int e) { return out + natural(g, e); });
  }

 private:
  struct Destination {
    int rank, offset;
  };

  static FHE_DEVICE int rank() { return blockIdx.x % S::kBlocks; }
  static FHE_DEVICE int slab() { return rank() * S::kOwnSlabs + threadIdx.x / kSlabThreads; }
  static FHE_DEVICE int tile() { return rank() * (S::kThreads / 32) + threadIdx.x / 32; }
  static FHE_DEVICE int shared_place(int g) {
    return (g * S::kThreads + threadIdx.x) * Top::kWidth;
  }
  static FHE_DEVICE int natural(int g, int slab) {
    return slab * kSlab + rank() * kShare + shared_place(g);
  }
  static FHE_DEVICE Mailbox mailbox() {
    return Mailbox(shared_memory() + S::kOwnSlabs * kSlabStride);
  }

  static FHE_DEVICE void open() {
    if constexpr (S::kBlocks > 1) mailbox().open(S::kOwnSlabs * kSlab);
  }

  template <int Size, class To>
  static FHE_DEVICE void exchange(const Vectors<Size>& x, Word* first, To to) {
    if constexpr (S::kBlocks > 1) {
      const Mailbox box = mailbox();
      box.await_open();
      x.give(
          [&](int g, int e, auto run) { box.send(to(g, e).rank, first, to(g, e).offset, run.at); });
      box.receive();
    } else {
      x.store_runs([&](int g, int e) { return first + to(g, e).offset; });
      __syncthreads();
    }
  }

  // Two columns of a slab.
  static FHE_DEVICE auto columns() {
    Word* first = shared_memory() + threadIdx.x / kSlabThreads * kSlabStride +
                  2 * (threadIdx.x % kSlabThreads);
    return [=](int, int row) { return first + row * kRowStride; };
  }

  // Columns 2c + 16e and the next of a row, as they lie before the row's own exchange and after it.
  static FHE_DEVICE Word* row() { return shared_memory() + threadIdx.x / 8 * kRowStride; }
  static FHE_DEVICE auto strided() {
    return [first = row() + threadIdx.x % 8 * 2](int, int e) { return first + 16 * e; };
  }
  static FHE_DEVICE auto scattered() {
    Word* first = row() + threadIdx.x % 8 / 2 * kQuadStride + threadIdx.x % 2 * 2;
    return [=](int, int e) { return first + 4 * e; };
  }

  // The same sixteenth of two rows.
  static FHE_DEVICE auto runs(int k) {
    Word* first = shared_memory() + (threadIdx.x / 16 * 2 + k) * kRowStride + threadIdx.x % 16 * 4;
    return [=](int j) { return first + j * kQuadStride; };
  }
  template <class T>
  static FHE_DEVICE auto values(T* limb, int k) {
    T* first =
        limb + rank() * S::kOwnSlabs * kSlab + threadIdx.x / 16 * 2 * kRow + threadIdx.x % 16 * 4;
    return [=](int j) { return first + k * kRow + 64 * j; };
  }

  FHE_DEVICE void column_stage(Vectors<16>& x) const {
    x.layers<Forward>(prime_.column_second[slab() / 16].layered[0] + slab() % 16, 16, q_);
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

template <int LogN, bool Forward>
__global__ void __launch_bounds__(Shape<LogN>::kThreads, 1024 / Shape<LogN>::kThreads)
    cluster_ntt(const NttArguments args) {
  const int item = blockIdx.x / Shape<LogN>::kBlocks, part = blockIdx.y;
  const Limb& limb = args.basis[blockIdx.z];
  const Transform<LogN, Forward> transform(args.tables, limb);
  const Word* in = args.x.at(limb.limb, item, limb.part + part);
  if constexpr (Forward) {
    transform.forward(args.out.at(limb.limb, item, limb.part + part), in);
  } else {
    transform.inverse(args.out.at(blockIdx.z, item, part), in);
  }
}

// Calls f(Shape<log_n>, kernel).
template <int LogN = kLogSlab, class F>
auto with_shape(int log_n, bool forward, F f) {
  if constexpr (LogN < 17) {
    if (log_n > LogN) return with_shape<LogN + 1>(log_n, forward, f);
  }
  return f(Shape<LogN>{}, forward ? cluster_ntt<LogN, true> : cluster_ntt<LogN, false>);
}

}  // namespace

bool fits_a_cluster(const Device& device, int log_n, bool several_blocks) {
  return with_shape(log_n, true, [&](auto shape, auto) {
    return (shape.kBlocks == 1 || (several_blocks && device.has_clusters)) &&
           std::size_t(shape.kSharedWords) <= device.max_shared_words;
  });
}

void launch_cluster_ntt(Device& device, bool forward, const NttArguments& args) {
  with_shape(args.tables.log_n, forward, [&](auto shape, auto kernel) {
    const Grid grid{std::size_t(args.out.items) * shape.kBlocks, args.out.parts, args.out.limbs,
                    shape.kBlocks};
    launch(device, kernel, grid, shape.kThreads, shape.kSharedWords, args);
  });
}

}  // namespace fhe::cuda
