// Base conversion as a matrix product between column tiles in shared memory, as in Jiao et al.,
// "Neo: Towards Efficient Fully Homomorphic Encryption Acceleration using Tensor Core".
//
// One warp's share is 64 positions of kGroup targets, from `terms` rows of words below 2^30. The
// results are below 3q. Rows up to a multiple of eight, and targets past `last`, meet zero
// constants.
#pragma once

#include "cuda/column_pass.cuh"

namespace fhe::cuda {

// The strides spread the rows of a fragment over the banks.
constexpr int kSourceStride = kColumnWords, kTargetStride = kColumnWords + 4;

// The row after the sources gets v; see common/view.hpp. A row's padding holds its 2^48 / q.
constexpr int kFractionAt = 128;

// The sum behind v, at two positions for each of the block's first threads.
class Overflow {
 public:
  FHE_DEVICE explicit Overflow(int sources)
      : sum_{overflow_start(sources), overflow_start(sources)} {}

  // Adds `count` rows, and writes v so far into the next if `write`.
  FHE_DEVICE void add(Word* rows, int count, bool write) {
    if (threadIdx.x >= kColumnTile / 2) return;
    auto* at = reinterpret_cast<uint2*>(rows + threadIdx.x / 64 * kSegment) + threadIdx.x % 64;
    _Pragma("unroll 4") for (int i = 0; i < count; i++, at += kSourceStride / 2) {
      const Word fraction = rows[i * kSourceStride + kFractionAt];
      sum_ = {sum_.x + mul_high(at->x, fraction), sum_.y + mul_high(at->y, fraction)};
    }
    if (write) *at = {sum_.x >> kFractionBits, sum_.y >> kFractionBits};
  }

 private:
  uint2 sum_;
};

template <class T>
FHE_DEVICE auto quads(T* first, int stride) {
  return [=](int j) { return first + j * stride + 4 * lane_index(); };
}

// A conversion is made before the barrier that `run` must wait for, and starts loading its
// constants.
class CudaConversion {
 public:
  static FHE_DEVICE int group_quads(int terms) { return 2 * terms; }

  FHE_DEVICE CudaConversion(int terms, const Quad* matrix, const Limb* targets, int last)
      : terms_(terms), last_(last), matrix_(matrix), targets_(targets) {}

  FHE_DEVICE void run(Word* out, const Word* in) const {
    const int half = lane_index() >> 4, at = 4 * (lane_index() & 15);
    const auto modulus = [&](int i) -> const Modulus& {
      return targets_[min(4 * half + i, last_)].q;
    };
    Wide sums[16] = {};
    for (int term = 0; term < terms_; term++) {
      const Quad y = load_quad(in + term * kSourceStride + at);
      const Quad w = load<Cache::Table>(matrix_ + 2 * term + half);
      FHE_UNROLL
      for (int i = 0; i < 16; i++) sums[i] += Wide(w.at[i / 4]) * y.at[i % 4];
      // Eight terms add less than 2q to a high word.
      if (term % 8 == 7) {
        FHE_UNROLL
        for (int i = 0; i < 16; i++) sums[i] = modulus(i / 4).fold(sums[i]);
      }
    }
    Words v;
    FHE_UNROLL
    for (int j = 0; j < 4; j++) {
      const Modulus q = modulus(j);
      FHE_UNROLL
      for (int e = 0; e < 4; e++) v[4 * j + e] = q.montgomery(q.fold(sums[4 * j + e]));
    }
    store_quads(v, [&](int j) { return out + (4 * half + j) * kTargetStride + at; });
  }

 private:
  int terms_, last_;
  const Quad* matrix_;
  const Limb* targets_;
};

// The left operand is 16 positions by eight terms, and the right one plane of the eight targets.
// Lane 4g + t is left with positions 2g and 2g + 1 of targets 2t and 2t + 1.
template <class Unit>
class TensorConversion {
  using Number = typename Unit::Number;
  static constexpr int kPairs = Unit::kPlanes / 2;
  static constexpr bool kFp64 = std::is_same_v<Unit, Fp64>;

 public:
  static FHE_DEVICE int group_quads(int terms) { return (terms + 7) / 8 * kPairs * 32; }

  FHE_DEVICE TensorConversion(int terms, const Quad* matrix, const Limb* targets, int last)
      : terms_(terms),
        matrix_(matrix + lane_index()),
        q_{targets[unsigned(min(2 * t(), last))].q, targets[unsigned(min(2 * t() + 1, last))].q} {
    FHE_UNROLL
    for (int i = 0; i < 2 * kPairs; i++) {
      if (i < kPairs || terms > 8) held_[i] = load<Cache::Table>(matrix_ + 32 * i);
    }
  }

  FHE_DEVICE void run(Word* out, const Word* in) const {
    out += 2 * t() * kTargetStride + 2 * g();
    in += t() * kSourceStride + 2 * g();
    if (terms_ <= 8) return product<1, false>(out, in);
    if (terms_ <= 16) return product<2, false>(out, in);
    product<2, true>(out, in);
  }

 private:
  static FHE_DEVICE int g() { return lane_index() >> 2; }
  static FHE_DEVICE int t() { return lane_index() & 3; }

  // A plane of 15 bits is stored as the high word of its double, whose low word is zero.
  static FHE_DEVICE Number constant(Word stored) {
    if constexpr (kFp64)
      return bit_cast<double>(uint2{0, stored});
    else
      return stored;
  }

  // Fp64::reduce in half the instructions, which a conversion has the registers for.
  template <bool Many>
  static FHE_DEVICE Word reduce(double low, double high, const Modulus& q) {
    // Sixteen terms leave a high word below 4q.
    if constexpr (!Many) return q.montgomery(q.fold(Fp64::total(low, high)));
    constexpr Word kBias = Fp64::kBias >> 32;
    uint2 upper = bit_cast<uint2>(high);
    pin(upper.x);  // so that its shift and addition stay one multiplication
    const Wide rest = Wide(upper.y - kBias) * q.two_to_47;
    return q.montgomery(bit_cast<Wide>(low) + Wide(upper.x) * (1 << 15) + rest) - kBias;
  }

  // `Held` steps of eight terms have their constants in registers, and `More` may follow.
  template <int Held, bool More>
  FHE_DEVICE void product(Word* out, const Word* in) const {
    FHE_UNROLL
    for (int at = 0; at < 64; at += 16) {
      Number sums[Unit::kPlanes][4];
      FHE_UNROLL
      for (int i = 0; i < 4 * Unit::kPlanes; i++)
        sums[i / 4][i % 4] = Unit::start(i / 4, q_[i % 2]);
      const auto add_terms = [&](int step, auto constants) {
        const auto* y = reinterpret_cast<const uint2*>(in + 8 * step * kSourceStride + at);
        const uint2 low = y[0], high = y[2 * kSourceStride];
        const Number a[4] = {Number(low.x), Number(low.y), Number(high.x), Number(high.y)};
        FHE_UNROLL
        for (int pair = 0; pair < kPairs; pair++) {
          const Quad w = constants(step * kPairs + pair);
          mma(sums[2 * pair], a, constant(w.at[0]), constant(w.at[1]));
          mma(sums[2 * pair + 1], a, constant(w.at[2]), constant(w.at[3]));
        }
      };
      FHE_UNROLL
      for (int step = 0; step < Held; step++) add_terms(step, [&](int i) { return held_[i]; });
      _Pragma("unroll 1") for (int step = Held; More && 8 * step < terms_; step++) {
        add_terms(step, [&](int i) { return load<Cache::Table>(matrix_ + 32 * i); });
      }
      const auto result = [&](int e) {
        if constexpr (kFp64)
          return reduce<More>(sums[0][e], sums[1][e], q_[e % 2]);
        else
          return Unit::reduce([&](int p) { return sums[p][e]; }, q_[e % 2]);
      };
      *reinterpret_cast<uint2*>(out + at) = {result(0), result(2)};
      *reinterpret_cast<uint2*>(out + at + kTargetStride) = {result(1), result(3)};
    }
  }

  int terms_;
  const Quad* matrix_;
  Modulus q_[2];
  Quad held_[2 * kPairs] = {};
};

}  // namespace fhe::cuda
