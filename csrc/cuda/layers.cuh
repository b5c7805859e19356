// Layers of butterflies in a thread's registers, with the ranges of common/butterflies.hpp.
//
// Between forward layers a difference stays signed, in (-2q, 2q). Then the sum comes out of the
// multiplication's own additions, and a butterfly takes five instructions instead of six.
#pragma once

#include "common/butterflies.hpp"
#include "cuda/memory.cuh"

namespace fhe::cuda {

// u + wy, with 0 <= wy < 2q. For a signed y, |y| < 2^31 puts Shoup's estimate within 1/2 of the
// quotient, and taking off that half keeps the remainder positive.
FHE_DEVICE Word add_product(Word u, Word y, Constant w, bool is_signed, const Modulus& q) {
  const Word quotient = is_signed
                            ? Word((std::int64_t(int(y)) * int(w.quotient) - (1ll << 31)) >> 32)
                            : mul_high(y, w.quotient);
  return multiply_add(quotient, q.minus_q, multiply_add(y, w.value, u));
}

// Splits run b of the `Blocks` equal runs of `v`. `pair` has its twiddle, number Blocks + b.
template <bool Forward, int Blocks, int Size>
FHE_DEVICE void split_run(Word (&v)[Size], int b, const Pair& pair, const Modulus& q) {
  constexpr int kHalf = Size / Blocks / 2;
  const Constant w = pair.at[(Blocks + b) % 2];
  FHE_UNROLL
  for (int i = 2 * b * kHalf; i < (2 * b + 1) * kHalf; i++) {
    Word &x = v[i], &y = v[i + kHalf];
    if constexpr (Forward) {
      const Word u = add_min(x, is_signed(Blocks + b) ? q.twice : q.minus_2q);
      x = add_product(u, y, w, is_signed(Blocks + b), q);
      y = 2 * u - x + (kHalf == 1 ? q.twice : 0);
    } else {
      butterfly<false>(x, y, w, q);
    }
  }
}

// The layers of a stage that have `Blocks` or more runs. pair(p) gives twiddles 2p and 2p + 1.
template <bool Forward, int Blocks = 1, class Pairs>
FHE_DEVICE void layers(Word (&v)[16], Pairs pair, const Modulus& q) {
  if constexpr (Blocks < 16) {
    if constexpr (!Forward) layers<false, 2 * Blocks>(v, pair, q);
    FHE_UNROLL
    for (int b = 0; b < Blocks; b++) split_run<Forward, Blocks>(v, b, pair((Blocks + b) / 2), q);
    if constexpr (Forward) layers<true, 2 * Blocks>(v, pair, q);
  }
}

// A row's first layer. The twist's product stands in for the reduction of the word that has no
// twiddle.
template <bool Forward>
FHE_DEVICE void twisted_layer(Word (&v)[16], const Pair& twist, const Modulus& q) {
  FHE_UNROLL
  for (int i = 0; i < 8; i++) {
    Word &x = v[i], &y = v[i + 8];
    if constexpr (Forward) {
      const Word u = q.mul_lazy(x, twist.at[0]);
      x = add_product(u, y, twist.at[1], false, q);
      y = 2 * u - x;
    } else {
      const Word difference = x - y + q.twice;
      x = q.mul_lazy(x + y, twist.at[0]);
      y = q.mul_lazy(difference, twist.at[1]);
    }
  }
}

}  // namespace fhe::cuda
