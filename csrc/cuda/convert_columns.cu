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

template <class Engine, class Conversion, int LogN>
__global__ void __launch_bounds__(512, resident_blocks<Engine>(512))
    convert_columns(const ConvertArguments args) {
  const Job job = args.jobs[blockIdx.y];
  const ColumnPass<Engine, LogN> pass(args.tables);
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
    await_previous();
    pass.template inverse<Cache::Once>(
        row, args.x.at(job.first_source + i, item, part), tile, limb.prime, limb.q,
        args.montgomery_input ? limb.montgomery_factor : limb.factor);
  }
  await_previous();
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

template <class Engine>
auto kernel_for(ProductEngine conversion, int log_n) {
  if (conversion == ProductEngine::Cuda) return convert_columns<Engine, CudaConversion, 0>;
  if (conversion == ProductEngine::Fp64) return convert_columns<Engine, TensorConversion<Fp64>, 0>;
  // The usual engines have a copy for the ring that bootstraps.
  if constexpr (std::is_same_v<Engine, Butterfly>) {
    if (log_n == 16) return convert_columns<Engine, TensorConversion<Int8>, 16>;
  }
  return convert_columns<Engine, TensorConversion<Int8>, 0>;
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
    launch(device, kernel_for<typename decltype(tag)::Type>(tuning.conversion, log_n), grid,
           32 * warps, words(warps), args);
  });
}

}  // namespace fhe::cuda
