// Inverse column passes, base conversion and forward column passes in one kernel. A block takes one
// column tile of every limb of a job, so the coefficients never leave shared memory.
#include "cuda/conversion.cuh"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"

namespace fhe::cuda {
namespace {

// The row after the sources gets v; see common/view.hpp.
FHE_DEVICE void write_overflow(Word* rows, const Limb* sources, int count) {
  if (threadIdx.x >= kColumnTile / 2) return;
  auto* at = reinterpret_cast<uint2*>(rows + threadIdx.x / 64 * kSegment) + threadIdx.x % 64;
  uint2 sum{overflow_start(count), overflow_start(count)};
  for (int i = 0; i < count; i++, at += kSourceStride / 2) {
    const Word fraction = load<Cache::Table>(&sources[i].fraction);
    sum = {sum.x + mul_high(at->x, fraction), sum.y + mul_high(at->y, fraction)};
  }
  *at = {sum.x >> kFractionBits, sum.y >> kFractionBits};
}

template <class Engine, class Conversion>
__global__ void __launch_bounds__(512, resident_blocks<Engine>(512)) convert_columns(const ConvertArguments args) {
  const Job job = args.jobs[blockIdx.y];
  const ColumnPass<Engine> pass(args.tables);
  const int log_tiles = args.tables.log_n - kLogColumnTile;
  const int polynomial = blockIdx.x >> log_tiles, tile = blockIdx.x - (polynomial << log_tiles);
  const int item = polynomial / args.x.parts, part = polynomial - item * args.x.parts;
  const int warp = warp_index(), warps = blockDim.x / 32, terms = job.sources + 1;
  Word *target_rows = shared_memory(), *source_rows = target_rows + warps * kTargetStride;
  const Limb *sources = args.sources + job.first_source, *targets = args.targets + job.first_target;

  await_previous();
  for (int i = warp; i < job.sources; i += warps) {
    const Limb& limb = sources[i];
    const Modulus q = limb.q;
    pass.template inverse<Cache::Once>(source_rows + i * kSourceStride,
                                       args.x.at(job.first_source + i, item, part), tile, limb.prime, q,
                                       args.montgomery_input ? limb.montgomery_factor : limb.factor);
  }
  __syncthreads();
  write_overflow(source_rows, sources, job.sources);

  const int share = warp % kGroup / 2 * kSegment + warp % 2 * 64, group_start = warp & -kGroup;
  for (int first = 0; first < job.targets; first += warps) {
    const int group = first + group_start;
    __syncthreads();
    if (group < job.targets) {
      Conversion::run(target_rows + group_start * kTargetStride + share, source_rows + share, terms,
                      args.matrices + job.first_entry + group / kGroup * Conversion::group_quads(terms),
                      targets + group, job.targets - 1 - group);
    }
    __syncthreads();
    if (first + warp < job.targets) {
      const Limb& limb = targets[first + warp];
      const Modulus q = limb.q;
      pass.forward(args.out.at(limb.limb, item, limb.part + part), tile,
                   target_rows + warp * kTargetStride, limb.prime, q);
    }
  }
}

template <class Engine>
auto kernel_for(ProductEngine conversion) {
  if (conversion == ProductEngine::Int8) return convert_columns<Engine, TensorConversion<Int8>>;
  if (conversion == ProductEngine::Fp64) return convert_columns<Engine, TensorConversion<Fp64>>;
  return convert_columns<Engine, CudaConversion>;
}

}  // namespace

void launch_convert_columns(Device& device, const Tuning& tuning, int jobs, int most_sources,
                            const ConvertArguments& args) {
  const Grid grid{std::size_t(args.x.items) * args.x.parts << (args.tables.log_n - kLogColumnTile), jobs};
  const auto words = [&](int warps) -> std::size_t {
    return warps * kTargetStride + (most_sources + 1) * kSourceStride;
  };
  const bool wide = grid.x * jobs < std::size_t(tuning.wide_below) * device.multiprocessors;
  const int warps = wide && words(16) <= device.max_shared_words ? 16 : 8;
  with_engine(tuning.columns, [&](auto tag) {
    launch(device, kernel_for<typename decltype(tag)::Type>(tuning.conversion), grid, 32 * warps,
           words(warps), args);
  });
}

}  // namespace fhe::cuda
