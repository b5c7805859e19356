// Inverse column passes, base conversion and forward column passes in one kernel. A block takes one
// column tile of every limb of a job, so the coefficients never leave shared memory. Where a
// card has too little of it for all the sources, they pass through in chunks.
//
// For sources q_i with product Q, and y_i = x_i (Q / q_i)^-1 mod q_i, each target t gets
//   sum(y_i Q / q_i) - v Q mod t,  where v = round(sum(y_i / q_i)).
#include "cuda/conversion.cuh"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"

namespace fhe::cuda {
namespace {

// In place of a ColumnPass, for limbs that are coefficients already.
struct NoPass {
  FHE_DEVICE explicit NoPass(const Tables&) {}

  template <class T>
  FHE_DEVICE auto between(T* limb, int index) const {
    return quads(limb + index * kColumnTile, 128);
  }

  FHE_DEVICE void forward(Word* out, int index, Word* tile, int, const Modulus&) const {
    Words v;
    load_quads<Cache::Plain>(v, quads(tile, kSegment));
    store_quads(v, between(out, index));
  }

  template <Cache Policy>
  FHE_DEVICE void inverse(Word* tile, const Word* in, int index, int, const Modulus& q,
                          Constant factor) const {
    Words v;
    load_quads<Policy>(v, between(in, index));
    each_word(v, [&](int, int, Word& x) { x = q.mul(x, factor); });
    store_quads(v, quads(tile, kSegment));
  }
};

// A target's sum waits from chunk to chunk, below q, where its result will go. `tile` has this
// chunk's share, below 3q, and is left with the total after the last.
template <class Address>
FHE_DEVICE void carry_sum(Address waiting, Word* tile, const Modulus& q, bool first, bool last) {
  Words v, before = {};
  if (!first) load_quads<Cache::Plain>(before, waiting);
  load_quads<Cache::Plain>(v, quads(tile, kSegment));
  each_word(v, [&](int j, int e, Word& x) { x = q.below_q(q.below_2q(x + before[4 * j + e])); });
  last ? store_quads(v, quads(tile, kSegment)) : store_quads(v, waiting);
  __syncwarp();
}

struct Arguments : ConvertArguments {
  int chunk;  // terms that shared memory holds, a multiple of eight
};

template <class Engine, class Pass, class Conversion, bool Chunked = false>
__global__ void __launch_bounds__(512, Chunked ? 1 : resident_blocks<Engine>(512))
    convert_columns(const Arguments args) {
  const Job job = args.jobs[blockIdx.y];
  const Pass pass(args.tables);
  const int log_tiles = args.tables.log_n - kLogColumnTile;
  const int polynomial = blockIdx.x >> log_tiles, tile = blockIdx.x - (polynomial << log_tiles);
  const int item = polynomial / args.x.parts, part = polynomial - item * args.x.parts;
  const int warp = warp_index(), warps = blockDim.x / 32, terms = job.sources + 1;
  Word *target_rows = shared_memory(), *source_rows = target_rows + warps * kTargetStride;
  const Limb *sources = args.sources + job.first_source, *targets = args.targets + job.first_target;
  Overflow overflow(job.sources);

  for (int from = 0;; from += args.chunk) {
    // The last chunk ends with v.
    const bool ends = !Chunked || terms - from <= args.chunk;
    const int count = ends ? job.sources - from : args.chunk;

    // Inverse column passes take the sources to the y_i, and their sum gives v.
    for (int i = warp; i < count; i += warps) {
      const Limb limb = sources[from + i];
      Word* row = source_rows + i * kSourceStride;
      if (lane_index() == 0) row[kFractionAt] = limb.fraction;
      take_turn();
      pass.template inverse<Cache::Once>(
          row, args.x.at(job.first_source + from + i, item, part), tile, limb.prime, limb.q,
          args.montgomery_input ? limb.montgomery_factor : limb.factor);
    }
    take_turn();
    __syncthreads();
    overflow.add(source_rows, count, ends);

    // The matrix product, and then a forward column pass of one target in each warp.
    const int share = warp % kGroup / 2 * kSegment + warp % 2 * 64, group_start = warp & -kGroup;
    const Quad* matrices = args.matrices + job.first_entry + Conversion::group_quads(from);
    const int last = job.targets - 1;
    Word* out = args.out.at(0, item, part);
    for (int first = 0; first <= last; first += warps) {
      const unsigned group = min(first + group_start, last) / unsigned(kGroup);
      const Conversion conversion(count + ends, matrices + group * Conversion::group_quads(terms),
                                  targets + group * kGroup, last - group * kGroup);
      const Limb limb = targets[unsigned(min(first + warp, last))];
      __syncthreads();
      if (first + group_start <= last) {
        conversion.run(target_rows + group_start * kTargetStride + share, source_rows + share);
      }
      __syncthreads();
      if (first + warp <= last) {
        Word* target = out + unsigned(limb.limb) * args.out.limb_stride +
                       unsigned(limb.part) * args.out.part_stride;
        Word* row = target_rows + warp * kTargetStride;
        if constexpr (Chunked) carry_sum(pass.between(target, tile), row, limb.q, !from, ends);
        if (ends) pass.forward(target, tile, row, limb.prime, limb.q);
      }
    }
    if (ends) break;
  }
}

template <class Engine, class Pass, bool Chunked = false>
auto kernel_for(ProductEngine conversion) {
  if (conversion == ProductEngine::Cuda)
    return convert_columns<Engine, Pass, CudaConversion, Chunked>;
  if (conversion == ProductEngine::Fp64)
    return convert_columns<Engine, Pass, TensorConversion<Fp64>, Chunked>;
  return convert_columns<Engine, Pass, TensorConversion<Int8>, Chunked>;
}

template <class Engine>
auto whole_kernel(ProductEngine conversion, const ConvertArguments& args) {
  if (!args.half_done) return kernel_for<Butterfly, NoPass>(conversion);
  // The usual engines have a copy for the ring that bootstraps.
  if constexpr (std::is_same_v<Engine, Butterfly>) {
    if (conversion == ProductEngine::Int8 && args.tables.log_n == 16)
      return convert_columns<Engine, ColumnPass<Engine, 16>, TensorConversion<Int8>>;
  }
  return kernel_for<Engine, ColumnPass<Engine>>(conversion);
}

// Its column passes are always butterflies, since every engine leaves a limb in the same order.
auto chunked_kernel(ProductEngine conversion, const ConvertArguments& args) {
  return args.half_done ? kernel_for<Butterfly, ColumnPass<Butterfly>, true>(conversion)
                        : kernel_for<Butterfly, NoPass, true>(conversion);
}

}  // namespace

void launch_convert_columns(Device& device, const Tuning& tuning, int jobs, int most_sources,
                            const ConvertArguments& args) {
  const int log_n = args.tables.log_n, steps = most_sources / 8 + 1;  // of eight terms
  const Grid grid{std::size_t(args.x.items) * args.x.parts << (log_n - kLogColumnTile), jobs};
  const auto chunks_with = [&](int warps) {
    const int room = (int(device.max_shared_words) - warps * kTargetStride) / (8 * kSourceStride);
    return room ? (steps + room - 1) / room : steps + 1;
  };
  // A block that holds a chunk has its multiprocessor to itself, so it is wide whenever it can be.
  const int chunks = chunks_with(8), chunk = (steps + chunks - 1) / chunks * 8;
  const bool wide =
      chunks > 1 || grid.x * jobs < std::size_t(tuning.wide_below) * device.multiprocessors;
  const int warps = wide && chunks_with(16) == chunks ? 16 : 8;
  with_engine(tuning.columns, [&](auto tag) {
    launch(device,
           chunks > 1 ? chunked_kernel(tuning.conversion, args)
                      : whole_kernel<typename decltype(tag)::Type>(tuning.conversion, args),
           grid, 32 * warps, warps * kTargetStride + chunk * kSourceStride, Arguments{args, chunk});
  });
}

}  // namespace fhe::cuda
