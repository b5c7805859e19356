// Harvey's lazy butterflies on values held in registers.
#pragma once

#include "common/modular.hpp"

namespace fhe {

// Forward: x, y < 4q give x + wy, x - wy < 4q. Inverse: x, y < 2q give x + y, w(x - y) < 2q.
template <bool Forward, class V, class W>
FHE_INLINE void butterfly(V& x, V& y, W w, const Modulus& q) {
  if constexpr (Forward) {
    const V u = q.below_2q(x), v = q.mul_lazy(y, w);
    x = u + v;
    y = u - v + V(q.twice);
  } else {
    const V difference = x - y + V(q.twice);
    x = q.below_2q(x + y);
    y = q.mul_lazy(difference, w);
  }
}

// One layer: `v` is cut into `Blocks` equal runs, and run b is split with twiddle(Blocks + b).
template <bool Forward, int Blocks, class V, int Size, class Twiddles>
FHE_INLINE void layer(V (&v)[Size], Twiddles twiddle, const Modulus& q) {
  constexpr int kHalf = Size / Blocks / 2;
  FHE_UNROLL
  for (int b = 0; b < Blocks; b++) {
    const auto w = twiddle(Blocks + b);
    FHE_UNROLL
    for (int i = 2 * b * kHalf; i < (2 * b + 1) * kHalf; i++) {
      butterfly<Forward>(v[i], v[i + kHalf], w, q);
    }
  }
}

// All the layers of `Blocks` or more runs, in the order of the direction.
template <bool Forward, int Blocks = 1, class V, int Size, class Twiddles>
FHE_INLINE void layers(V (&v)[Size], Twiddles twiddle, const Modulus& q) {
  if constexpr (Blocks < Size) {
    if constexpr (Forward) layer<true, Blocks>(v, twiddle, q);
    layers<Forward, 2 * Blocks>(v, twiddle, q);
    if constexpr (!Forward) layer<false, Blocks>(v, twiddle, q);
  }
}

}  // namespace fhe
