// Hoisted baby steps, and their sums with periodic diagonals as small GEMMs.
//
// All the words of a run meet the same factor, so for each run the sums are a matrix of
// [sums x rotations] times one of [rotations x (run * parts)]. A block makes a set of 128
// neighbouring values, eight rotations at a time: each warp puts one rotation of the whole set into
// shared memory, and then multiplies all eight into the sums of its own 16 values.
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/long_sums.cuh"

namespace fhe::cuda {
namespace {

constexpr int kWarps = 8, kLogSet = 7, kSet = 1 << kLogSet;
constexpr int kRotatedWords = kStepTerms * 2 * kSet, kMostRuns = kSet >> RotatedGemm::kLeastLogRun;
static_assert(kWarps == kStepTerms && kWarps == kGroupRows && kMostRuns == 8);
static_assert(RotatedGemm::kRotations <= LongSum<Fp64::kPlanes>::kMostTerms);

// Where the quad at `index` of the set lies, for one of eight rotations or sums. Eight lanes cover
// all the banks, whether they differ in index / 16 or in the part and row % 4.
FHE_DEVICE int word_place(int row, int part, int index) {
  return (2 * row + part) * kSet + (index & 12) * 8 + 4 * ((index >> 4 ^ (2 * row + part)) & 7);
}

// Each engine keeps a lane's share of a group of eight sums: lane 4g + t has sums 2t and 2t + 1 of
// one quad. `store_factors` lays out those of terms t and t + 4 of one sum for one run, `add` takes
// eight terms, and `total` gives any word, over 2^32. A heavy one needs more registers.
template <class Unit>
struct TensorSums {
  using Number = typename Unit::Number;
  using Sum = LongSum<Unit::kPlanes>;
  static constexpr int kPlanes = Unit::kPlanes, kRunWords = kPlanes * kPlaneWords;
  static constexpr bool kTakesAnyWord = std::is_same_v<Unit, Int8>, kIsHeavy = !kTakesAnyWord;
  Number sums[2][kPlanes][4];

  FHE_DEVICE TensorSums() {
    FHE_UNROLL
    for (int i = 0; i < 8 * kPlanes; i++)
      sums[i / 4 / kPlanes][i / 4 % kPlanes][i % 4] = Sum::kStart;
  }

  // A quad holds b0 and b1 of two planes.
  static FHE_DEVICE void store_factors(Word* run, int sum, int t, const Word (&w)[2],
                                       const Modulus& q, Word fraction) {
    Word b0[kPlanes], b1[kPlanes];
    Sum::split(b0, w[0], q, fraction);
    Sum::split(b1, w[1], q, fraction);
    FHE_UNROLL
    for (int p = 0; p < kPlanes; p += 2)
      store_quad(run + p * kPlaneWords + 4 * (4 * sum + t), {b0[p], b1[p], b0[p + 1], b1[p + 1]});
  }

  // Loads of half a quad land in the registers that mma wants, and those of a whole one do not.
  // Lanes with an odd g / 2 start with the second half, so that 16 of them cover all the banks.
  FHE_DEVICE void add(const Word* words, int part, int index, const Word* run, const Modulus&) {
    const int place = word_place(lane_index() % 4, part, index);
    FHE_UNROLL
    for (int e = 0; e < 4; e += 2) {
      const auto* const y = reinterpret_cast<const Wide*>(words + (place + (e ^ (index / 2 & 2))));
      const Wide low = load<Cache::Plain>(y), high = load<Cache::Plain>(y + kRotatedWords / 4);
      const Number a[4] = {Unit::operand(Word(low)), Unit::operand(Word(low >> 32)),
                           Unit::operand(Word(high)), Unit::operand(Word(high >> 32))};
      FHE_UNROLL
      for (int p = 0; p < kPlanes; p += 2) {
        const Quad b = load_quad(run + p * kPlaneWords + 4 * lane_index());
        mma(sums[e / 2][p], a, Unit::operand(b.at[0]), Unit::operand(b.at[1]));
        mma(sums[e / 2][p + 1], a, Unit::operand(b.at[2]), Unit::operand(b.at[3]));
      }
    }
  }

  FHE_DEVICE Word total(int odd, int e, const Modulus& q) const {
    const auto of = [&](int half) {
      return Sum::total([&](int p) { return sums[half][p][e % 2 * 2 + odd]; }, q);
    };
    const Word straight = of(e / 2), crossed = of(1 - e / 2);
    return lane_index() & 8 ? crossed : straight;
  }
};

struct IntegerSums {
  static constexpr int kRunWords = kPlaneWords;
  static constexpr bool kTakesAnyWord = false, kIsHeavy = false;
  Wide sums[2][4] = {};

  // A quad holds two terms of two sums.
  static FHE_DEVICE void store_factors(Word* run, int sum, int t, const Word (&w)[2],
                                       const Modulus&, Word) {
    store(run + 2 * (kGroupRows * t + sum), Wide(w[1]) << 32 | w[0]);
  }

  // A folded high word is below 2q, and eight products add less than 2q to it.
  FHE_DEVICE void add(const Word* words, int part, int index, const Word* run, const Modulus& q) {
    FHE_UNROLL
    for (int t = 0; t < 4; t++) {
      const Word* const y = words + word_place(t, part, index);
      const Quad low = load_quad(y), high = load_quad(y + kRotatedWords / 2);
      const Quad w = load_quad(run + 2 * kGroupRows * t + lane_index() % 4 * 4);
      FHE_UNROLL
      for (int i = 0; i < 8; i++) {
        Wide& sum = sums[i / 4][i % 4];
        sum += Wide(w.at[i / 4 * 2]) * low.at[i % 4];
        sum += Wide(w.at[i / 4 * 2 + 1]) * high.at[i % 4];
        if (t == 3) sum = q.fold(sum);
      }
    }
  }

  FHE_DEVICE Word total(int odd, int e, const Modulus& q) const {
    return q.montgomery(sums[odd][e]);
  }
};

// The key product is linear in the digits, so a launch takes a few, and the next adds to its sums.
// The first also takes what has no key.
struct Arguments : RotatedGemmArguments {
  int first_digit;
};
static_assert(sizeof(Arguments) <= 4096);

// A lane's share of one rotation after another.
template <int Digits>
struct Rotator {
  const RotatedGemm& op;
  const int log_n, first_digit, key_limb, start;
  const bool takes_x;
  const int index = (lane_index() & 7) * 16 + lane_index() / 8 * 4;  // a warp covers whole lines
  const Word *x, *raised[Digits];
  int from;
  Quad key[Digits][2], digit[Digits], first_part = {};

  FHE_DEVICE Rotator(const Arguments& args, const Limb& limb, int set, int item)
      : op(args.op),
        log_n(args.log_n),
        first_digit(args.first_digit),
        key_limb(limb.key_limb),
        start(set * kSet),
        takes_x(int(blockIdx.z) < op.x.limbs && first_digit == 0),
        x(op.x.at(blockIdx.z, item, 0)) {
    FHE_UNROLL
    for (int j = 0; j < Digits; j++) {
      const int d = first_digit + j;
      raised[j] = d == limb.owner ? x + op.x.part_stride : op.raised.at(blockIdx.z, item, d);
    }
  }

  FHE_DEVICE void load(int r) {
    const RotatedGemm::Rotation& rotation = op.rotations[r];
    from = (moved_index(start, rotation.galois, log_n) & -kSet) | index;
    const Word at = position(from);
    if (rotation.key) {
      const Word* const words = rotation.key + Wide(Word(key_limb)) * rotation.limb_stride;
      FHE_UNROLL
      for (int j = 0; j < 2 * Digits; j++) {
        const Word polynomial = 2 * op.digits[first_digit + j / 2] + j % 2;
        key[j / 2][j % 2] = load_quad(words + ((polynomial << log_n) + at));
      }
      FHE_UNROLL
      for (int j = 0; j < Digits; j++) digit[j] = load_quad(raised[j] + at);
    } else {
      // Part 1 is then x's own, times 1.
      FHE_UNROLL
      for (int j = 0; j < 8 * Digits; j++) key[j / 8][j / 4 % 2].at[j % 4] = j / 4 == 1;
      FHE_UNROLL
      for (int j = 0; j < Digits; j++)
        digit[j] = takes_x && j == 0 ? load_quad(x + op.x.part_stride + at) : Quad{};
    }
    if (takes_x) first_part = load_quad(x + at);
  }

  // Before the automorphism, over 2^32 and below 2q: three products keep a high word below q.
  FHE_DEVICE Quad product(int part, const Modulus& q) const {
    static_assert(Digits <= 3);
    Quad result;
    FHE_UNROLL
    for (int e = 0; e < 4; e++) {
      Wide sum = part ? 0 : first_part.at[e];
      FHE_UNROLL
      for (int j = 0; j < Digits; j++) sum += Wide(digit[j].at[e]) * key[j][part].at[e];
      result.at[e] = q.montgomery(sum);
      pin(result.at[e]);  // so that the next loads can take the operands' registers
    }
    return result;
  }
};

// A rotation keeps a quad together. Its first word goes to `to`, and the others follow cyclically,
// in bit-reversed order.
FHE_DEVICE Quad turned(Quad v, int to) {
  if ((to ^ to >> 1) & 1) v = {v.at[1], v.at[0], v.at[3], v.at[2]};
  return to & 2 ? Quad{v.at[2], v.at[3], v.at[1], v.at[0]} : v;
}

// Warp w loads the factors of sum w of each group. A slot is one group's for one run, and its four
// lanes take two terms each.
template <int Groups>
struct FactorLoader {
  const RotatedGemm& op;
  const int set, sum;
  const int t = lane_index() % 4, slot = lane_index() / 4;
  const int slots = Groups * max(kSet >> op.log_run, 1);
  const RotatedGemm::Factors& picks = op.factors[slot % Groups * kGroupRows + sum];
  const Word* const words =
      op.plain.at(blockIdx.z, 0, 0) + (set * kSet >> op.log_run) + slot / Groups;
  Word next = picks.first, factors[Groups][2] = {};

  FHE_DEVICE void load(int step) {
    const Word present = picks.present[step];
    FHE_UNROLL
    for (int j = 0; j < 2; j++) {
      const Word bit = 1 << (t + 4 * j), pick = next + count_bits(present & (bit - 1));
      const Word* const from = words + Wide(pick) * Word(op.plain.item_stride);
      FHE_UNROLL
      for (int i = 0; i < Groups; i++)
        factors[i][j] = slot + 8 * i < slots && present & bit ? from[8 * i / Groups] : 0;
    }
    next += count_bits(present);
  }

  template <class Sums>
  FHE_DEVICE void store(Word* to, const Modulus& q, Word fraction) const {
    FHE_UNROLL
    for (int i = 0; i < Groups; i++) {
      if (i && 8 * i >= slots) break;
      Sums::store_factors(to + (slot + 8 * i) * Sums::kRunWords, sum, t, factors[i], q, fraction);
    }
  }
};

template <class EngineSums, int Groups, int Digits>
struct Shape {
  using Sums = EngineSums;
  static constexpr int kGroups = Groups, kDigits = Digits;
  // Words of shared memory for one step. There are two stages, which take turns.
  static constexpr int kStage = kRotatedWords + Groups * kMostRuns * Sums::kRunWords;
  // Sums and digits compete for a multiprocessor's registers.
  static constexpr int kLoad = Groups + Digits + Sums::kIsHeavy;
  static constexpr int kBlocks = kLoad == 2 ? 3 : kLoad < 6 ? 2 : 1;
};

// Items vary fastest, so that the blocks of a batch find keys and factors in L2.
template <class S>
__global__ void __launch_bounds__(32 * kWarps, S::kBlocks)
    rotated_gemm(const __grid_constant__ Arguments args) {
  using Sums = typename S::Sums;
  const RotatedGemm& op = args.op;
  const int item = blockIdx.x, set = blockIdx.y;
  const int warp = warp_index(), steps = (op.count + kStepTerms - 1) / kStepTerms;
  const Limb& limb = args.basis[blockIdx.z];
  const Modulus q = limb.q;
  const Word fraction = limb.fraction;
  Rotator<S::kDigits> rotator(args, limb, set, item);
  FactorLoader<S::kGroups> factors{op, set, warp};
  // In the products, lane 4g + t has the quad `mine` of part g % 2.
  const int g = lane_index() / 4, t = lane_index() % 4, mine = 16 * warp + g / 2 * 4;
  Sums sums[S::kGroups];

  take_turn();
  rotator.load(warp);
  factors.load(0);
  _Pragma("unroll 1") for (int step = 0; step < steps; step++) {
    Word* const words = shared_memory() + step % 2 * S::kStage;
    Word* const slots = words + kRotatedWords;
    const int r = step * kStepTerms + warp;

    // The key product of rotation r, and its automorphism on the way into shared memory.
    const int to = moved_index(rotator.from, op.rotations[r].galois_inverse, args.log_n);
    const Quad products[2] = {rotator.product(0, q), rotator.product(1, q)};
    if (step + 1 < steps) rotator.load(r + kStepTerms);
    FHE_UNROLL
    for (int part = 0; part < 2; part++) {
      Quad v = turned(products[part], to);
      FHE_UNROLL
      for (int e = 0; e < 4 && !Sums::kTakesAnyWord; e++) v.at[e] = q.below_q(v.at[e]);
      store_quad(words + word_place(warp, part, to), v);
    }

    // The factors, in the engine's form.
    factors.template store<Sums>(slots, q, fraction);
    if (step + 1 < steps) factors.load(step + 1);
    __syncthreads();

    // Eight more terms of all the sums.
    FHE_UNROLL
    for (int k = 0; k < S::kGroups; k++) {
      const int slot = (16 * warp >> op.log_run) * S::kGroups + k;
      sums[k].add(words, g % 2, mine, slots + slot * Sums::kRunWords, q);
    }
  }

  // Reduce, and pass the sums through the idle stage, so that each warp stores whole lines of one.
  FHE_UNROLL
  for (int k = 0; k < S::kGroups; k++) {
    Word* const words = shared_memory() + (steps + k) % 2 * S::kStage;
    FHE_UNROLL
    for (int odd = 0; odd < 2; odd++) {
      Quad v;
      FHE_UNROLL
      for (int e = 0; e < 4; e++)
        v.at[e] = q.mul(q.mul_lazy(sums[k].total(odd, e, q), q.radix), q.radix);
      store_quad(words + word_place(2 * t + odd, g % 2, mine), v);
    }
    __syncthreads();
    FHE_UNROLL
    for (int i = 0; i < 2; i++) {
      const int part = 2 * (k * kGroupRows + warp) + i, at = position(set * kSet + rotator.index);
      if (part >= op.out.parts) break;
      Quad v = load_quad(words + word_place(warp, i, rotator.index));
      if (op.plus.data) {
        const Quad plus = load_quad<Cache::Once>(op.plus.at(blockIdx.z, item, part) + at);
        FHE_UNROLL
        for (int e = 0; e < 4; e++) v.at[e] = q.add(v.at[e], plus.at[e]);
      }
      store_quad(op.out.at(blockIdx.z, item, part) + at, v);
    }
  }
}

template <class S>
void launch_shape(Device& device, const Arguments& args) {
  const View& out = args.op.out;
  launch(device, rotated_gemm<S>, {std::size_t(out.items), 1 << (args.log_n - kLogSet), out.limbs},
         32 * kWarps, 2 * S::kStage, args);
}

template <class Sums, int Digits>
void launch_digits(Device& device, const Arguments& args) {
  if (args.op.out.parts > 2 * kGroupRows) return launch_shape<Shape<Sums, 2, Digits>>(device, args);
  launch_shape<Shape<Sums, 1, Digits>>(device, args);
}

// The fewest launches of up to three digits, evenly filled.
template <class Sums>
void launch_engine(Device& device, Arguments args) {
  for (int launches = (args.op.digits.size + 2) / 3; launches > 0; launches--) {
    const int digits = (args.op.digits.size - args.first_digit) / launches;
    if (digits == 1) launch_digits<Sums, 1>(device, args);
    if (digits == 2) launch_digits<Sums, 2>(device, args);
    if (digits == 3) launch_digits<Sums, 3>(device, args);
    args.first_digit += digits;
    args.op.plus = args.op.out;
  }
}

}  // namespace

void launch_rotated_gemm(Device& device, ProductEngine engine, const RotatedGemmArguments& args) {
  switch (engine) {
    case ProductEngine::Cuda:
      return launch_engine<IntegerSums>(device, {args, 0});
    case ProductEngine::Int8:
      return launch_engine<TensorSums<Int8>>(device, {args, 0});
    case ProductEngine::Fp64:
      return launch_engine<TensorSums<Fp64>>(device, {args, 0});
  }
}

}  // namespace fhe::cuda
