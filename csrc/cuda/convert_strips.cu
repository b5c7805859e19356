// convert_columns for the ring that bootstraps, with butterflies and INT8 tensor cores. A block
// takes a strip of four columns, and a thread 32 words.
//
// The constants are the left operand, so a lane's products are two whole vectors of one target, and
// go through the first forward stage without leaving its registers. The constants of their upper
// halves include the first layer's twiddle, which leaves that layer only additions.
#include "cuda/column_pass.cuh"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"

namespace fhe::cuda {
namespace {

constexpr int kLogStrips = 6;  // of a limb

// A strip in shared memory. Both strides are odd multiples of eight words, and each layout below
// swaps neighbouring quads so that its writers and its readers are free of bank conflicts.
constexpr int kColumnStride = kRow + 8, kStripWords = 3 * kColumnStride + kRow;
constexpr int kFractionAt = 4 * kRow;  // a source's 2^48 / q

// Between the stages of a pass: word `element` of a column's sixteenth.
FHE_DEVICE unsigned staged(unsigned column, unsigned sixteenth, unsigned element) {
  return column * kColumnStride + 16 * sixteenth + (element ^ sixteenth % 2 * 4);
}

// In the first stage, vector k of pair 4w + t is rows 8 (w / 4) + 2t + k, + 16, ... of column w
// % 4. Gives the pair's two words of `element`, between the stages.
FHE_DEVICE uint2* pair_at(Word* strip, unsigned w, unsigned t, unsigned element) {
  Word* first = strip + staged(w % 4, element % 2, w / 4 * 8 + 2 * t);
  return reinterpret_cast<uint2*>(first + element / 2 * 32);
}

// As a source of the product, that vector's quads are kRow words apart from here.
FHE_DEVICE unsigned source_offset(unsigned w, unsigned t, unsigned k) {
  return 32 * w + 8 * t + 4 * (k ^ w % 2);
}

// The strips of the even terms come first.
FHE_DEVICE unsigned term_offset(unsigned term, unsigned sources) {
  return (term / 2 + term % 2 * (sources / 2 + 1)) * kStripWords;
}

// In the second stage, vector k of a lane is sixteenth lane / 4 + 8k of column lane % 4.
FHE_DEVICE auto staged_quads(Word* strip, int k) {
  return [=](int j) {
    return strip + staged(lane_index() % 4, lane_index() / 4, j % 2 * 4) + j / 2 * 8 + 128 * k;
  };
}

template <class T>
FHE_DEVICE auto half_done_quads(T* strip, int k) {
  T* first = strip + lane_index() / 4 * 16 * kRow + lane_index() % 4 * 4;
  return [=](int j) { return first + (32 * k + j) * 4 * kRow; };
}

// Tables are read by plain loads, which the compiler may not delay past a barrier.
struct Twiddles {
  Pair pairs[8];

  FHE_DEVICE Twiddles(const Pair* from, int stride) {
    FHE_UNROLL
    for (int p = 0; p < 8; p++) pairs[p] = load<Cache::Plain>(from + p * stride);
  }
  FHE_DEVICE Twiddles(const PrimeTables& t, int k)
      : Twiddles(t.column_second[0].layered[0] + lane_index() / 4 + 8 * k, 16) {}

  FHE_DEVICE const Pair& operator()(int p) const { return pairs[p]; }
};

// Leaves the y_i of the job's sources in `strips`.
FHE_DEVICE void inverse_passes(const ConvertArguments& args, const Job& job, const Word* in,
                               Word* strips) {
  const int warps = blockDim.x / 32;
  Words next[2];
  const auto fetch = [&](int i) {
    const Word* strip = in + (job.first_source + i) * args.x.limb_stride;
    FHE_UNROLL
    for (int k = 0; k < 2; k++) load_quads<Cache::Once>(next[k], half_done_quads(strip, k));
  };
  int i = warp_index();
  Limb limb = args.sources[job.first_source + min(i, job.sources - 1)];
  take_turn();
  if (i >= job.sources) return;
  fetch(i);
  for (;;) {
    const PrimeTables& t = args.tables.primes[2 * limb.prime + 1];
    const Limb now = limb;
    Word* strip = strips + term_offset(i, job.sources);
    const Twiddles second[2] = {{t, 0}, {t, 1}};
    FHE_UNROLL
    for (int k = 0; k < 2; k++) {
      layers<false>(next[k], second[k], now.q);
      store_quads(next[k], staged_quads(strip, k));
    }
    const Twiddles first(t.column_first.layered[0], 2);
    if ((i += warps) < job.sources) {
      fetch(i);
      limb = args.sources[job.first_source + i];
    }
    __syncwarp();

    const unsigned w = lane_index() / 4, pair = lane_index() % 4;
    const Constant factor = args.montgomery_input ? now.montgomery_factor : now.factor;
    Words v[2];
    FHE_UNROLL
    for (int e = 0; e < 16; e++) {
      const uint2 both = *pair_at(strip, w, pair, e);
      v[0][e] = both.x;
      v[1][e] = both.y;
    }
    __syncwarp();
    FHE_UNROLL
    for (int k = 0; k < 2; k++) {
      layers<false>(v[k], first, now.q);
      each_word(v[k], [&](int, int, Word& x) { x = now.q.mul(x, factor); });
      store_quads(v[k], [&](int j) { return strip + source_offset(w, pair, k) + j * kRow; });
    }
    if (lane_index() == 0) strip[kFractionAt] = now.fraction;
    if (i >= job.sources) return;
  }
}

// Adds the last term, v of common/view.hpp. Then each pair of terms is interleaved, as a fragment
// needs them: its first strip gets words 0 and 1 of every quad, and its second words 2 and 3.
FHE_DEVICE void finish_terms(Word* strips, int sources) {
  if (threadIdx.x >= kRow) return;
  const Word start = overflow_start(sources);
  Quad sum{start, start, start, start};
  const auto source = [&](int i) {
    const Word* strip = strips + term_offset(i, sources);
    const Quad y = load_quad(strip + 4 * threadIdx.x);
    FHE_UNROLL
    for (int e = 0; e < 4; e++) sum.at[e] += mul_high(y.at[e], strip[kFractionAt]);
    return y;
  };
  const auto interleave = [&](int i, const Quad& a, const Quad& b) {
    Word* mine = strips + 4 * threadIdx.x;
    store_quad(mine + term_offset(i, sources), {a.at[0], b.at[0], a.at[1], b.at[1]});
    store_quad(mine + term_offset(i + 1, sources), {a.at[2], b.at[2], a.at[3], b.at[3]});
  };
  _Pragma("unroll 1") for (int p = 0; p < sources / 2; p++) {
    const Quad even = source(2 * p);
    interleave(2 * p, even, source(2 * p + 1));
  }
  const Quad odd_one = sources % 2 ? source(sources - 1) : Quad{};
  FHE_UNROLL
  for (int e = 0; e < 4; e++) sum.at[e] >>= kFractionBits;
  interleave(sources & -2, sources % 2 ? odd_one : sum, sum);
}

// Lane 4g + t has the constants of a group's target g.
template <int Steps>
struct Constants {
  Quad planes[2][2 * Steps];
  Modulus q;

  FHE_DEVICE explicit Constants(const StripGroup<Steps>& group) {
    const Quad moduli = load<Cache::Plain>(group.moduli + lane_index() / 4);
    q = {moduli.at[0], moduli.at[1], moduli.at[2], moduli.at[3], {}, 0, 0, 0};
    FHE_UNROLL
    for (int i = 0; i < 4 * Steps; i++) {
      planes[i / (2 * Steps)][i % (2 * Steps)] =
          load<Cache::Plain>(group.planes[i / (2 * Steps)][i % (2 * Steps)] + lane_index());
    }
  }

  // Quad j of both vectors. With up to 24 terms and no start, Int8::reduce gives (-q, q / 2).
  FHE_DEVICE void multiply(Words (&v)[2], int j, const Word* const (&terms)[2 * Steps]) const {
    Quad y[2 * Steps];
    FHE_UNROLL
    for (int i = 0; i < 2 * Steps; i++) y[i] = load_quad(terms[i] + j * kRow);
    FHE_UNROLL
    for (int e = 0; e < 4; e++) {
      Word sums[2][4] = {};
      FHE_UNROLL
      for (int i = 0; i < 2 * Steps; i++) {
        const Word* b = y[i / 2 * 2 + e / 2].at + e % 2 * 2;
        mma(sums[i % 2], planes[j / 2][i].at, b[0], b[1]);
      }
      FHE_UNROLL
      for (int k = 0; k < 2; k++)
        v[k][4 * j + e] = Int8::reduce([&](int p) { return sums[p / 2][p % 2 * 2 + k]; }, q);
    }
  }
};

// The first blocks of a job fetch its tables into L2, so that no later step waits for memory.
template <int Steps>
FHE_DEVICE void prefetch_tables(const ConvertArguments& args, const Job& job,
                                const StripGroup<Steps>* groups) {
  constexpr int kSector = 32;
  if (blockIdx.x >> kLogStrips) return;
  const int bytes = (job.targets + kGroup - 1) / kGroup * sizeof *groups;
  _Pragma("unroll 1") for (int at = (blockIdx.x * blockDim.x + threadIdx.x) * kSector; at < bytes;
                           at += (blockDim.x << kLogStrips) * kSector)
      prefetch(reinterpret_cast<const char*>(groups) + at);
  _Pragma("unroll 1") for (int i = blockIdx.x; i < job.sources + job.targets;
                           i += 1 << kLogStrips) {
    const bool source = i < job.sources;
    const Limb& limb = source ? args.sources[job.first_source + i]
                              : args.targets[job.first_target + i - job.sources];
    const PrimeTables& t = args.tables.primes[2 * limb.prime + source];
    if (threadIdx.x < 64) prefetch(t.column_second[0].layered[0] + 2 * threadIdx.x);
    if (threadIdx.x < 8) prefetch(t.column_first.layered[threadIdx.x]);
  }
}

template <int Steps>
__global__ void __launch_bounds__(512, 1) convert_strips(const ConvertArguments args) {
  if (!kHopperCode) return;
  const Job job = args.jobs[blockIdx.y];
  const int polynomial = blockIdx.x >> kLogStrips, start = 16 * (blockIdx.x % (1 << kLogStrips));
  const int item = polynomial / args.x.parts, part = polynomial - item * args.x.parts;
  const int warp = warp_index(), warps = blockDim.x / 32, last = job.targets - 1;
  const auto* groups = reinterpret_cast<const StripGroup<Steps>*>(args.matrices + job.first_entry);
  Word *target_strips = shared_memory(), *source_strips = target_strips + warps * kStripWords;
  const auto group_at = [&](int first) -> const StripGroup<Steps>& {
    return groups[unsigned(min(first + warp, last)) / kGroup];
  };
  prefetch_tables(args, job, groups);

  // Inverse column passes take the sources to the y_i, and their sum gives v.
  inverse_passes(args, job, args.x.at(0, item, part) + start, source_strips);
  Constants<Steps> constants(group_at(blockIdx.z * warps));
  __syncthreads();
  finish_terms(source_strips, job.sources);
  __syncthreads();

  // Terms past the last meet zero constants.
  const unsigned g = lane_index() / 4, t = lane_index() % 4, w = unsigned(warp) % kGroup;
  const Word* terms[2 * Steps];
  FHE_UNROLL
  for (int i = 0; i < 2 * Steps; i++) {
    const unsigned pair = min(i / 2 * 4 + int(t), job.sources / 2);
    terms[i] =
        source_strips + term_offset(2 * pair + i % 2, job.sources) + source_offset(w, g / 2, g % 2);
  }
  Word* out = args.out.at(0, item, part) + start;

  for (int first = blockIdx.z * warps;;) {
    // The matrix product and the first forward stage: eight vectors of eight targets in each warp.
    const Limb limb = args.targets[job.first_target + min(first + warp, last)];
    Words v[2];
    constants.multiply(v, 0, terms);
    constants.multiply(v, 1, terms);
    const Twiddles twiddles(group_at(first).twiddles[0] + g, kGroup);
    constants.multiply(v, 2, terms);
    constants.multiply(v, 3, terms);
    const PrimeTables& tables = args.tables.primes[2 * limb.prime];
    const Twiddles lower(tables, 0);
    FHE_UNROLL
    for (auto& vector : v) {
      FHE_UNROLL
      for (int e = 0; e < 8; e++) {
        const Word x = vector[e], y = vector[e + 8];
        vector[e] = x + y + constants.q.twice;
        vector[e + 8] = x - y;
      }
      layers<true, 2>(vector, twiddles, constants.q);
    }
    Word* strip = target_strips + ((warp & -kGroup) + g) * kStripWords;
    FHE_UNROLL
    for (int e = 0; e < 16; e++) *pair_at(strip, w, t, e) = {v[0][e], v[1][e]};

    // The second stage: one target in each warp.
    const Twiddles upper(tables, 1);
    __syncthreads();
    FHE_UNROLL
    for (int k = 0; k < 2; k++)
      load_quads<Cache::Plain>(v[k], staged_quads(target_strips + warp * kStripWords, k));
    __syncthreads();
    if (first + warp > last) return;
    Word* target = out + unsigned(limb.limb) * args.out.limb_stride +
                   unsigned(limb.part) * args.out.part_stride;
    layers<true>(v[0], lower, limb.q);
    store_quads(v[0], half_done_quads(target, 0));
    constants = Constants<Steps>(group_at(first += warps * gridDim.z));
    layers<true>(v[1], upper, limb.q);
    store_quads(v[1], half_done_quads(target, 1));
    if (first > last) return;
  }
}

std::size_t shared_words(int warps, int most_sources) {
  return (warps + most_sources / 2 * 2 + 2) * kStripWords;
}

}  // namespace

bool fits_convert_strips(const Device& device, int log_n, int most_sources) {
  return log_n == 16 && most_sources < 24 && device.architecture >= 90 &&
         shared_words(16, most_sources) <= device.max_shared_words;
}

void launch_convert_strips(Device& device, int most_targets, int jobs, int most_sources,
                           bool leave_room, const ConvertArguments& args) {
  Grid grid{std::size_t(args.x.items) * args.x.parts << kLogStrips, jobs};
  const std::size_t blocks = grid.x * jobs, places = device.multiprocessors;
  // Few blocks get twice the warps, and very few share out their targets.
  const int warps = most_targets > kGroup && blocks <= places && !leave_room ? 16 : 8;
  if (most_targets > warps && 2 * blocks <= places) grid.z = 2;
  if (blocks * grid.z <= places) grid.resident = 1;
  const int steps = most_sources / 8 + 1;
  launch(device,
         steps == 1   ? convert_strips<1>
         : steps == 2 ? convert_strips<2>
                      : convert_strips<3>,
         grid, 32 * warps, shared_words(warps, most_sources), args);
}

}  // namespace fhe::cuda
