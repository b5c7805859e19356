// Key products, automorphisms and sums of plaintext products in one kernel. Keys and plaintexts are
// read once, and the rotated polynomials stay in registers.
//
// A warp makes 128 neighbouring values, which are four lines of memory. A rotation brings them from
// another such set, and keeps each lane's four together, in a rotated order.
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/memory.cuh"

namespace fhe::cuda {
namespace {

constexpr int kWarps = 4, kSet = 128;
// Four products of reduced words keep a high word below q, and 16 below 4q.
constexpr int kMostDigits = 4;
static_assert(RotatedSums::kRotations <= 16);

// A rotation's operands. Narrow strides make addresses cheap.
struct Rotation {
  const Word *x, *key;
  Word x_limb_stride, x_item_stride, x_part_stride, key_limb_stride, galois;
  int x_limbs, factors[RotatedSums::kSums];
};

struct Arguments {
  const Limb* basis;
  View out, plus, raised, own, plain;
  int log_n, log_run, count, first_digit, digit_count;
  Word pairs[kMostDigits];  // where each digit starts in a limb of a key
  Rotation rotations[RotatedSums::kRotations];
};

// A lane's share of one rotation after another, with up to `Digits` digits.
template <int Digits>
class Rotator {
 public:
  FHE_DEVICE Rotator(const Arguments& args, const Limb& limb, int item, int index)
      : args_(args), item_(item), key_limb_(limb.key_limb), index_(index) {
    FHE_UNROLL
    for (int j = 0; j < Digits; j++) {
      const bool is_own = args.first_digit + j == limb.owner;
      raised_[j] = is_own ? args.own.at(blockIdx.y, item, 0)
                          : args.raised.at(blockIdx.y, item, args.first_digit + j);
    }
  }

  // Starts the loads that `take` awaits.
  FHE_DEVICE void request(const Rotation& r) {
    from_ = moved_index(index_, r.galois, args_.log_n);
    digits_ = r.key ? args_.digit_count : 0;
    const Word at = position((from_ & -kSet) | (index_ & (kSet - 1)));
    const Word* const key = r.key + Wide(key_limb_) * r.key_limb_stride;
    FHE_UNROLL
    for (int j = 0; j < Digits; j++) {
      if (j >= digits_) continue;
      const Word pair = args_.pairs[j] + at;
      key_[j][0] = load_quad<Cache::Once>(key + pair);
      key_[j][1] = load_quad<Cache::Once>(key + (pair + (1 << args_.log_n)));
      digit_[j] = load_quad(raised_[j] + at);
    }
    x_ = {};
    if (!r.key) digit_[0] = {};
    if (int(blockIdx.y) < r.x_limbs) {
      const Word* const x =
          r.x + Wide(blockIdx.y) * r.x_limb_stride + Wide(item_) * r.x_item_stride;
      x_ = load_quad(x + at);
      if (r.x_part_stride) digit_[0] = load_quad(x + r.x_part_stride + at);
    }
  }

  // Both parts before X -> X^g, over 2^32 and below q, and the index of this lane's source.
  FHE_DEVICE int take(Quad (&parts)[2], const Modulus& q) const {
    Wide sums[2][4];
    FHE_UNROLL
    for (int e = 0; e < 4; e++) {
      sums[0][e] = x_.at[e];
      sums[1][e] = digits_ ? 0 : digit_[0].at[e];
    }
    FHE_UNROLL
    for (int j = 0; j < Digits; j++) {
      if (j >= digits_) continue;
      FHE_UNROLL
      for (int i = 0; i < 8; i++)
        sums[i / 4][i % 4] += Wide(digit_[j].at[i % 4]) * key_[j][i / 4].at[i % 4];
    }
    FHE_UNROLL
    for (int i = 0; i < 8; i++) {
      parts[i / 4].at[i % 4] = q.below_q(q.montgomery(sums[i / 4][i % 4]));
      pin(parts[i / 4].at[i % 4]);  // so that the next loads can take the operands' registers
    }
    return from_;
  }

 private:
  const Arguments& args_;
  const Word item_, key_limb_;
  const int index_;
  const Word* raised_[Digits];
  int from_, digits_;
  Quad key_[Digits][2] = {}, digit_[Digits] = {}, x_;
};

// The quad that the lane with the index `from` has, in this lane's order.
FHE_DEVICE Quad moved(const Quad& part, int from) {
  Quad v;
  FHE_UNROLL
  for (int e = 0; e < 4; e++) v.at[e] = from_lane(part.at[e], (from >> 4 & 7) | (from & 12) << 1);
  if (from & 1) v = {v.at[1], v.at[0], v.at[3], v.at[2]};
  return from & 2 ? Quad{v.at[2], v.at[3], v.at[1], v.at[0]} : v;
}

// A factor is a word if its plaintext is stored as runs, or if there is none.
template <bool Compressed>
struct Factor {
  std::conditional_t<Compressed, Word, Quad> words;

  FHE_DEVICE void request(const Arguments& args, const Word* plain, int which) {
    const Word* const from = plain + Wide(Word(which)) * Word(args.plain.item_stride);
    if constexpr (Compressed)
      words = which >= 0 && args.plain.data ? load<Cache::Plain>(from) : which >= 0;
    else
      words = which >= 0 ? load_quad<Cache::Once>(from) : Quad{};
  }

  FHE_DEVICE Word operator[]([[maybe_unused]] int e) const {
    if constexpr (Compressed)
      return words;
    else
      return words.at[e];
  }
};

constexpr int resident_blocks(int count, int digits) {
  return digits == 1 ? 6 : 16 * count + 12 * digits <= 64 ? 4 : 3;
}

// Items vary fastest, so that the warps of a batch find keys and plaintexts in the caches.
template <int Count, int Digits, bool Compressed>
__global__ void __launch_bounds__(32 * kWarps, resident_blocks(Count, Digits))
    rotated_sums(const __grid_constant__ Arguments args) {
  const int warp = blockIdx.x * kWarps + warp_index(), set = warp / args.out.items;
  const int item = warp - set * args.out.items;
  const int index = set * kSet + (lane_index() & 7) * 16 + lane_index() / 8 * 4;
  const Modulus q = args.basis[blockIdx.y].q;
  const Word* const plain =
      args.plain.at(blockIdx.y, 0, 0) + (Compressed ? index >> args.log_run : position(index));
  Rotator<Digits> rotator(args, args.basis[blockIdx.y], item, index);
  Factor<Compressed> factors[Count];
  const auto request_factors = [&](int r) {
    FHE_UNROLL
    for (int s = 0; s < Count; s++) factors[s].request(args, plain, args.rotations[r].factors[s]);
  };
  Wide sums[Count][2][4] = {};
  take_turn();
  rotator.request(args.rotations[0]);
  request_factors(0);

  // Each baby step's key product and automorphism, times its diagonal of every sum, while the next
  // one loads.
  _Pragma("unroll 1") for (int next = 1; next <= args.count; next++) {
    Quad parts[2];
    const int from = rotator.take(parts, q);
    if (next < args.count) rotator.request(args.rotations[next]);
    FHE_UNROLL
    for (int part = 0; part < 2; part++) {
      const Quad v = moved(parts[part], from);
      FHE_UNROLL
      for (int i = 0; i < 4 * Count; i++)
        sums[i / 4][part][i % 4] += Wide(v.at[i % 4]) * factors[i / 4][i % 4];
    }
    if (next < args.count) request_factors(next);
  }

  // Reduce, undo three Montgomery divisions by 2^32, and add `plus`.
  const Word cube = q.mul(q.mul(q.radix.value, q.radix), q.radix);
  Word* const out = args.out.at(blockIdx.y, item, 0) + position(index);
  const Word* const plus = args.plus.at(blockIdx.y, item, 0) + position(index);
  FHE_UNROLL
  for (int part = 0; part < 2 * Count; part++) {
    if (part >= args.out.parts) break;
    Quad result =
        args.plus.data ? load_quad<Cache::Once>(plus + part * args.plus.part_stride) : Quad{};
    FHE_UNROLL
    for (int e = 0; e < 4; e++) {
      const Word sum = q.montgomery(q.fold(sums[part / 2][part % 2][e]));
      result.at[e] = q.below_q(q.below_2q(q.montgomery(Wide(sum) * cube) + result.at[e]));
    }
    store_quad(out + part * args.out.part_stride, result);
  }
}

template <int Count, bool Compressed>
auto kernel_for(int digits) {
  if constexpr (Count == 1 && Compressed) {
    if (digits <= 1) return rotated_sums<1, 1, true>;
  }
  return digits <= 2 ? rotated_sums<Count, 2, Compressed> : rotated_sums<Count, 4, Compressed>;
}

template <bool Compressed>
auto kernel_for(int sums, int digits) {
  if (sums > 2) return kernel_for<4, Compressed>(digits);
  return sums == 1 ? kernel_for<1, Compressed>(digits) : kernel_for<2, Compressed>(digits);
}

Rotation compacted(const RotatedSums::Rotation& rotation, int sums, std::ptrdiff_t n) {
  const auto& [x, key, galois, factors] = rotation;
  require(!key.data || (key.part_stride == n && (key.items == 1 || key.item_stride == 2 * n)),
          "the digits of a key must be contiguous");
  Rotation compact{x.data,
                   key.data,
                   Word(x.limb_stride),
                   Word(x.item_stride),
                   Word(x.parts > 1 ? x.part_stride : 0),
                   Word(key.limb_stride),
                   galois,
                   x.limbs,
                   {}};
  for (int s = 0; s < RotatedSums::kSums; s++) compact.factors[s] = s < sums ? factors[s] : -1;
  return compact;
}

}  // namespace

// The key product is linear in the digits, so a launch takes a few, and the next adds to its sums.
// The first also takes what has no key.
void launch_rotated_sums(Device& device, const RotatedSumsArguments& given) {
  const RotatedSums& op = given.op;
  const int sums = op.out.parts / 2, log_n = given.log_n,
            digits = op.raised.data ? op.digits.size : 0;
  const bool compressed = op.log_run || !op.plain.data;
  Arguments args{given.basis, op.out,   op.plus, op.raised, op.own, op.plain, log_n,
                 op.log_run,  op.count, 0,       0,         {},     {}};
  for (int r = 0; r < op.count; r++)
    args.rotations[r] = compacted(op.rotations[r], sums, 1 << log_n);
  do {
    const int count = args.digit_count = std::min(digits - args.first_digit, kMostDigits);
    for (int j = 0; j < count; j++) args.pairs[j] = op.digits[args.first_digit + j] << (log_n + 1);
    launch(device, compressed ? kernel_for<true>(sums, count) : kernel_for<false>(sums, count),
           {(std::size_t(op.out.items) << log_n) / (kSet * kWarps), op.out.limbs}, 32 * kWarps, 0,
           args);
    for (Rotation& rotation : args.rotations) rotation.x_limbs = 0;
    args.plus = args.out;
    args.first_digit += kMostDigits;
  } while (args.first_digit < digits);
}

}  // namespace fhe::cuda
