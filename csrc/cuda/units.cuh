// Exact modular dot products on tensor cores. A constant is stored as several planes, each plane
// gives one sum, and `reduce` merges the sums. tables.cpp folds the reduction's factor in.
#pragma once

#include "cuda/memory.cuh"

namespace fhe::cuda {

// A word is four bytes, and byte k meets w * 256^k mod q. Plane p holds byte p of those four.
struct Int8 {
  static constexpr int kPlanes = 4;
  using Number = Word;

  static FHE_DEVICE Number operand(Word x) { return x; }
  static FHE_DEVICE Number start(int plane, const Modulus& q) { return plane == 2 ? q.value : 0; }
  static FHE_DEVICE const Quad* fragments(const StageMatrix& m) { return m.int8[0][0]; }

  // Up to 64 terms of any words give the total / 2^16, below 3q. There low < 64 * 4 * 255^2 * 257
  // < 2^32 and high - q < 64 * 4 * 255 * 256 * (q >> 16) < q; and -(q >> 16) is 2^-16 mod q.
  template <class Sum>
  static FHE_DEVICE Word reduce(Sum sum, const Modulus& q) {
    const Word low = sum(0) + (sum(1) << 8), high = sum(2) + (sum(3) << 8);
    return high + (low >> 16) + (low & 0xffff) * (0 - (q.value >> 16));
  }
};

// The planes are 15-bit halves. Sums start at 2^52, where a double's low bits are an integer.
struct Fp64 {
  static constexpr int kPlanes = 2;
  using Number = double;

  static FHE_DEVICE Number operand(Word x) { return bit_cast<double>(kBias | x) - 0x1p52; }
  static FHE_DEVICE Number start(int, const Modulus&) { return 0x1p52; }
  static FHE_DEVICE const Quad* fragments(const StageMatrix& m) { return m.fp64[0][0]; }

  // Sums below 2^52 give the total / 2^32, below q + 2^21. Up to 64 terms below 2^30 keep it below
  // 2q even for the smallest prime.
  template <class Sum>
  static FHE_DEVICE Word reduce(Sum sum, const Modulus& q) {
    const Wide low = bit_cast<Wide>(sum(0)) - kBias, high = bit_cast<Wide>(sum(1)) - kBias;
    return q.montgomery(low + (Wide(Word(high)) << 15) + (high >> 32) * q.two_to_47);
  }

  // The total itself, if it is below 2^64. The shift drops the upper plane's bias.
  static FHE_DEVICE Wide total(double low, double high) {
    return bit_cast<Wide>(low) + (bit_cast<Wide>(high) << 15) - kBias;
  }

  static constexpr Wide kBias = Wide(0x433) << 52;
};

}  // namespace fhe::cuda
