// Inverse column passes, base conversion and forward column passes in one kernel. A block takes one
// column tile of every limb of a job, so the coefficients never leave shared memory.
#include "cuda/conversion.cuh"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"

namespace fhe::cuda {
namespace {

// The row after the sources gets v; see common/view.hpp. A row's padding holds its 2^48 / q.
constexpr int kFractionAt = 128;

FHE_DEVICE void write_overflow(Word* rows, int count) {
  if (threadIdx.x >= kColumnTile / 2) return;
  auto* at = reinterpret_cast<uint2*>(rows + threadIdx.x / 64 * kSegment) + threadIdx.x % 64;
  uint2 sum{overflow_start(count), overflow_start(count)};
  _Pragma("unroll 4") for (int i = 0; i < count; i++, at += kSourceStride / 2) {
    const Word fraction = rows[i * kSourceStride + kFractionAt];
    sum = {sum.x + mul_high(at->x, fraction), sum.y + mul_high(at->y, fraction)};
  }
  *at = {sum.x >> kFractionBits, sum.y >> kFractionBits};
}

template <class T>
FHE_DEVICE auto quads(T* first, int stride) {
  return [=](int j) { return first + j * stride + 4 * lane_index(); };
}

// In place of a ColumnPass, for limbs that are coefficients already.
struct NoPass {
  FHE_DEVICE explicit NoPass(const Tables&) {}

  FHE_DEVICE void forward(Word* out, int index, Word* tile, int, const Modulus&) const {
    Words v;
    load_quads<Cache::Plain>(v, quads(tile, kSegment));
    store_quads(v, quads(out + index * kColumnTile, 128));
  }

  template <Cache Policy>
  FHE_DEVICE void inverse(Word* tile, const Word* in, int index, int, const Modulus& q,
                          Constant factor) const {
    Words v;
    load_quads<Policy>(v, quads(in + index * kColumnTile, 128));
    each_word(v, [&](int, int, Word& x) { x = q.mul(x, factor); });
    store_quads(v, quads(tile, kSegment));
  }
};

template <class Engine, class Pass, class Conversion>
__global__ void __launch_bounds__(512, resident_blocks<Engine>(512))
    convert_columns(const ConvertArguments args) {
  const Job job = args.jobs[blockIdx.y];
  const Pass pass(args.tables);
  const int log_tiles = args.tables.log_n - kLogColumnTile;
  const int polynomial = blockIdx.x >> log_tiles, tile = blockIdx.x - (polynomial << log_tiles);
  const int item = polynomial / args.x.parts, part = polynomial - item * args.x.parts;
  const int warp = warp_index(), warps = blockDim.x / 32, terms = job.sources + 1;
  Word *target_rows = shared_memory(), *source_rows = target_rows + warps * kTargetStride;
  const Limb *sources = args.sources + job.first_source, *targets = args.targets + job.first_target;

  for (int i = warp; i < job.sources; i += warps) {
    const Limb limb = sources[i];
    Word* row = source_rows + i * kSourceStride;
    if (lane_index() == 0) row[kFractionAt] = limb.fraction;
    take_turn();
    pass.template inverse<Cache::Once>(
        row, args.x.at(job.first_source + i, item, part), tile, limb.prime, limb.q,
        args.montgomery_input ? limb.montgomery_factor : limb.factor);
  }
  take_turn();
  __syncthreads();
  write_overflow(source_rows, job.sources);

  const int share = warp % kGroup / 2 * kSegment + warp % 2 * 64, group_start = warp & -kGroup;
  const Quad* matrices = args.matrices + job.first_entry;
  const int last = job.targets - 1;
  Word* out = args.out.at(0, item, part);
  for (int first = 0; first <= last; first += warps) {
    const unsigned group = min(first + group_start, last) / unsigned(kGroup);
    const Conversion conversion(terms, matrices + group * Conversion::group_quads(terms),
                                targets + group * kGroup, last - group * kGroup);
    const Limb limb = targets[unsigned(min(first + warp, last))];
    __syncthreads();
    if (first + group_start <= last) {
      conversion.run(target_rows + group_start * kTargetStride + share, source_rows + share);
    }
    __syncthreads();
    if (first + warp <= last) {
      pass.forward(out + unsigned(limb.limb) * args.out.limb_stride +
                       unsigned(limb.part) * args.out.part_stride,
                   tile, target_rows + warp * kTargetStride, limb.prime, limb.q);
    }
  }
}

template <class Engine, class Pass>
auto kernel_for(ProductEngine conversion) {
  if (conversion == ProductEngine::Cuda) return convert_columns<Engine, Pass, CudaConversion>;
  if (conversion == ProductEngine::Fp64)
    return convert_columns<Engine, Pass, TensorConversion<Fp64>>;
  return convert_columns<Engine, Pass, TensorConversion<Int8>>;
}

template <class Engine>
auto kernel_for(ProductEngine conversion, const ConvertArguments& args) {
  if (!args.half_done) return kernel_for<Butterfly, NoPass>(conversion);
  // The usual engines have a copy for the ring that bootstraps.
  if constexpr (std::is_same_v<Engine, Butterfly>) {
    if (conversion == ProductEngine::Int8 && args.tables.log_n == 16)
      return convert_columns<Engine, ColumnPass<Engine, 16>, TensorConversion<Int8>>;
  }
  return kernel_for<Engine, ColumnPass<Engine>>(conversion);
}

}  // namespace

void launch_convert_columns(Device& device, const Tuning& tuning, int jobs, int most_sources,
                            const ConvertArguments& args) {
  const int log_n = args.tables.log_n;
  const Grid grid{std::size_t(args.x.items) * args.x.parts << (log_n - kLogColumnTile), jobs};
  const auto words = [&](int warps) -> std::size_t {
    return warps * kTargetStride + (most_sources / 8 + 1) * 8 * kSourceStride;
  };
  const bool wide = grid.x * jobs < std::size_t(tuning.wide_below) * device.multiprocessors;
  const int warps = wide && words(16) <= device.max_shared_words ? 16 : 8;
  with_engine(tuning.columns, [&](auto tag) {
    launch(device, kernel_for<typename decltype(tag)::Type>(tuning.conversion, args), grid,
           32 * warps, words(warps), args);
  });
}

}  // namespace fhe::cuda
