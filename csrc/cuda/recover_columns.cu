// KLSS's way back from the auxiliary primes, and ModDown's conversion, in one kernel. The first
// gives coefficients and the second takes them, so no transform lies between the two.
//
// A block takes one column tile of one part through every job. Its source rows are the terms of the
// two conversions: a key block's sums and their v, then the removed primes' y_i and their v. The
// first jobs fill in those y_i, and the others take all the terms to the primes that remain.
#include "cuda/conversion.cuh"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"

namespace fhe::cuda {
namespace {

// Adds `tile`, below 3q, to what `row` holds if `has_addend`. The row is below q before and after.
FHE_DEVICE void keep_as_source(Word* row, const Word* tile, const Limb& limb, bool has_addend) {
  Words v, addend = {};
  if (has_addend) load_quads<Cache::Plain>(addend, quads(row, kSegment));
  load_quads<Cache::Plain>(v, quads(tile, kSegment));
  const Modulus& q = limb.q;
  each_word(v, [&](int j, int e, Word& x) { x = q.below_q(q.below_2q(x + addend[4 * j + e])); });
  store_quads(v, quads(row, kSegment));
  if (lane_index() == 0) row[kFractionAt] = limb.fraction;
}

template <class Unit, int LogN = 0>
__global__ void __launch_bounds__(512, resident_blocks<Butterfly>(512))
    recover_columns(const RecoverArguments args) {
  using Conversion = TensorConversion<Unit>;
  const ColumnPass<Butterfly, LogN> pass(args.tables);
  const int tile = blockIdx.x, part = blockIdx.y, item = blockIdx.z;
  const int warp = warp_index(), warps = blockDim.x / 32, width = args.width;
  Word *target_rows = shared_memory(), *source_rows = target_rows + warps * kTargetStride;
  Word* removed_rows = source_rows + (width + 1) * kSourceStride;
  int held = -1;  // the key block in the source rows, by its first part
  bool lowers = false;
  take_turn();

  _Pragma("unroll 1") for (int index = 0; index < args.job_count; index++) {
    const Job job = args.jobs[index];
    const Limb *sources = args.sources + job.first_source,
               *targets = args.targets + job.first_target;

    // Inverse column passes of the key block's sums, and with the first, of the addends.
    const bool fresh = sources->part != held;
    const int count = fresh ? width + (index ? 0 : args.addends.limbs) : 0;
    held = sources->part;
    for (int i = warp; i < count; i += warps) {
      const bool is_sum = i < width;
      const Limb& limb = is_sum ? sources[i] : args.removed.limbs[i - width];
      const Modulus q = limb.q;
      Word* row = source_rows + (i + !is_sum) * kSourceStride;
      if (lane_index() == 0) row[kFractionAt] = limb.fraction;
      pass.template inverse<Cache::Once>(
          row, is_sum ? args.x.at(i, item, held + part) : args.addends.at(i - width, item, part),
          tile, limb.prime, q,
          is_sum && !args.montgomery_input ? limb.factor : limb.montgomery_factor);
    }
    __syncthreads();

    // Their v, and once the removed primes are complete, ModDown's.
    if (fresh) Overflow(width).add(source_rows, width, true);
    if (!lowers && job.sources > width) {
      Overflow(args.removed.size).add(removed_rows, args.removed.size, true);
      lowers = true;
    }

    // The matrix product. Each warp then takes one target: forward, or into the source rows.
    const int terms = job.sources + 1, last = job.targets - 1;
    const int share = warp % kGroup / 2 * kSegment + warp % 2 * 64, group_start = warp & -kGroup;
    for (int first = 0; first <= last; first += warps) {
      const unsigned group = min(first + group_start, last) / unsigned(kGroup);
      const Conversion conversion(
          terms, args.matrices + job.first_entry + group * Conversion::group_quads(terms),
          targets + group * kGroup, last - group * kGroup);
      __syncthreads();
      if (first + group_start <= last)
        conversion.run(target_rows + group_start * kTargetStride + share, source_rows + share);
      __syncthreads();
      if (first + warp > last) continue;
      const Limb limb = targets[first + warp];
      Word* row = target_rows + warp * kTargetStride;
      if (lowers) {
        pass.forward(args.out.at(limb.limb, item, part), tile, row, limb.prime, limb.q);
      } else {
        keep_as_source(removed_rows + limb.limb * kSourceStride, row, limb,
                       limb.limb < args.addends.limbs);
      }
    }
  }
}

auto kernel_for(ProductEngine engine, int log_n) {
  if (engine == ProductEngine::Fp64)
    return log_n == 16 ? recover_columns<Fp64, 16> : recover_columns<Fp64>;
  return log_n == 16 ? recover_columns<Int8, 16> : recover_columns<Int8>;
}

// Conversions read eight terms at a time.
std::size_t shared_words(int warps, int width, int removed) {
  return warps * kTargetStride + (width + removed + 2 + 7) / 8 * 8 * kSourceStride;
}

}  // namespace

bool fits_recover_columns(const Device& device, int width, int removed) {
  return width + 1 + removed <= kMaxSources &&
         shared_words(8, width, removed) <= device.max_shared_words;
}

void launch_recover_columns(Device& device, ProductEngine engine, const RecoverArguments& args) {
  const int log_n = args.tables.log_n;
  const auto words = [&](int warps) { return shared_words(warps, args.width, args.removed.size); };
  const int warps = args.width > 8 && words(16) <= device.max_shared_words ? 16 : 8;
  launch(device, kernel_for(engine, log_n),
         {std::size_t(1) << (log_n - kLogColumnTile), 2, args.out.items}, 32 * warps, words(warps),
         args);
}

}  // namespace fhe::cuda
