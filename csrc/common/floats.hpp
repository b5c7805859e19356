// Between floating-point coefficients and their residues.
#pragma once

#include <cmath>

#include "common/pointwise.hpp"

namespace fhe {

// The residues of values rounded to integers. Needs |value| < 2^192.
struct Lift {
  static constexpr int kGpuWidth = 1, kWords = 6;
  View out;
  Reals values;

  Extent extent() const { return {1, values.items, 1}; }

  template <class V>
  FHE_INLINE void apply(const Site& site) const {
    const double* from = values.data + std::size_t(site.item) * site.n + site.index;
    Word words[kWords][V::kWidth] = {}, positive[V::kWidth];
    int used = 1;
    for (int lane = 0; lane < V::kWidth; lane++) {
      positive[lane] = from[lane] >= 0;
      double rest = rint(fabs(from[lane]));
      for (int w = 0; w < kWords && (w == 0 || rest > 0); w++) {
        const double above = floor(rest * 0x1p-32);
        words[w][lane] = Word(rest - above * 0x1p32);
        rest = above;
        if (w >= used) used = w + 1;
      }
    }
    for (int limb = 0; limb < out.limbs; limb++) {
      const Modulus q = site.basis[limb].q;
      V x = q.reduce(V::gather(words[used - 1]));
      for (int w = used - 2; w >= 0; w--)
        x = q.add(q.mul(x, q.radix), q.reduce(V::gather(words[w])));
      x = select_below(V::gather(positive), V(1), q.sub(V(0), x), x);
      x.store(out.at(limb, site.item / out.parts, site.item % out.parts) + site.index);
    }
  }
};

// The centred integers that residues stand for, as doubles, by Garner's mixed radix.
struct Compose {
  static constexpr int kGpuWidth = 1, kLimbs = 12;
  Reals out;
  View x;
  Constant inverse[kLimbs][kLimbs];  // [i][j] is 1 / q_j modulo q_i

  Extent extent() const { return {1, out.items, 1}; }

  template <class V>
  FHE_INLINE void apply(const Site& site) const {
    // (Q - 1) / 2 has both the residues and the digits (q - 1) / 2. Adding it to the first and
    // taking it from the second gives signed digits, whose sum does not cancel.
    Word digits[kLimbs][V::kWidth];
    for (int i = 0; i < x.limbs; i++) {
      const Modulus q = site.basis[i].q;
      V digit = q.add(V::load(x.at(i, site.item, 0) + site.index), V(q.value / 2));
      for (int j = 0; j < i; j++) {
        digit = q.sub(q.mul(digit, inverse[i][j]), q.mul(V::gather(digits[j]), inverse[i][j]));
      }
      digit.scatter(digits[i]);
    }
    double value[V::kWidth] = {};
    for (int i = x.limbs - 1; i >= 0; i--) {
      const Word q = site.basis[i].q.value;
      for (int lane = 0; lane < V::kWidth; lane++) {
        value[lane] = value[lane] * q + int(digits[i][lane] - q / 2);
      }
    }
    double* to = out.data + std::size_t(site.item) * site.n + site.index;
    for (int lane = 0; lane < V::kWidth; lane++) to[lane] = value[lane];
  }
};

}  // namespace fhe
