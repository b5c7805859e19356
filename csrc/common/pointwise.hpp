// Word-by-word arithmetic on polynomials. Inputs and outputs are below q, and may coincide.
//
// An operation here, in floats.hpp or in sampling.hpp is a struct whose `apply` does the work of
// V::kWidth neighbouring positions. A back end supplies the vector type and the loop.
#pragma once

#include "common/view.hpp"

namespace fhe {

// The share of an operation that one call to `apply` does.
struct Site {
  const Limb* basis;
  int n, limb, item, index;

  FHE_INLINE const Modulus& modulus() const { return basis[limb].q; }

  // A part that the view lacks is zero.
  template <class V>
  FHE_INLINE V load(const View& view, int part) const {
    return part < view.parts ? V::load(view.at(limb, item, part) + index) : V(0);
  }
  template <class V>
  FHE_INLINE void store(const View& view, int part, const V& value) const {
    value.store(view.at(limb, item, part) + index);
  }
};

// How many sites an operation has. One site stands for `words` of the N positions.
struct Extent {
  int limbs, items, words;
};

struct OverResidues {
  static constexpr int kGpuWidth = 4;
  View out;

  Extent extent() const { return {out.limbs, out.items, 1}; }
};

// a + b or a - b.
struct Add : OverResidues {
  View a, b;
  bool subtract;

  template <class V>
  FHE_INLINE void apply(const Site& site) const {
    const Modulus q = site.modulus();
    // Two parts at a time keep enough loads in flight.
    for (int part = 0; part < out.parts; part += 2) {
      const V x0 = site.load<V>(a, part), x1 = site.load<V>(a, part + 1);
      const V y0 = site.load<V>(b, part), y1 = site.load<V>(b, part + 1);
      site.store(out, part, subtract ? q.sub(x0, y0) : q.add(x0, y0));
      if (part + 1 < out.parts) site.store(out, part + 1, subtract ? q.sub(x1, y1) : q.add(x1, y1));
    }
  }
};

// A copy of each item from a place of its own. No source may overlap `out`.
struct Gather : OverResidues {
  static constexpr int kItems = 256;  // whose places fit in the 4 KiB of a kernel's arguments
  const Word* first[kItems];          // limb 0 of the item, whose parts follow one another
  int limb_stride[kItems];            // in polynomials

  template <class V>
  FHE_INLINE void apply(const Site& site) const {
    const std::ptrdiff_t n = site.n;
    const Word* from = first[site.item] + n * site.limb * limb_stride[site.item] + site.index;
    for (int part = 0; part < out.parts; part += 2, from += 2 * n) {
      const bool both = part + 1 < out.parts;
      const V x0 = V::load(from), x1 = both ? V::load(from + n) : V(0);
      site.store(out, part, x0);
      if (both) site.store(out, part + 1, x1);
    }
  }
};

// Each part of a times the one part of b, plus c.
struct Multiply : OverResidues {
  View a, b, c;

  template <class V>
  FHE_INLINE void apply(const Site& site) const {
    const Modulus q = site.modulus();
    const V y = site.load<V>(b, 0);
    for (int part = 0; part < out.parts; part++) {
      site.store(out, part, q.add(q.product(site.load<V>(a, part), y), site.load<V>(c, part)));
    }
  }
};

// A sum of tensor products (a0 b0, a0 b1 + a1 b0, a1 b1), of terms x times a constant, and of one
// more constant in part 0. X^(N/2) is one square root of -1 in the first half of a transformed limb
// and the other in the second, so a constant for each half is a complex scalar.
struct Combine : OverResidues {
  static constexpr int kProducts = 3, kTerms = 6, kConstants = 768;
  int products, terms;
  View a[kProducts], b[kProducts], x[kTerms];
  Word constants[kConstants];  // [term][limb][half]

  template <class V>
  FHE_INLINE void apply(const Site& site) const {
    const Modulus q = site.modulus();
    const Word* constant = constants + 2 * site.limb + (2 * site.index >= site.n);
    V sum0(0), sum1(0), sum2(0);  // over 2^32, and below 2q
    const auto add = [&](V& sum, const V& y, const V& z) {
      sum = q.below_2q(sum + q.montgomery(mul_high(y, z), y * z));
    };
    for (int i = 0; i < products; i++) {
      const V a0 = site.load<V>(a[i], 0), a1 = site.load<V>(a[i], 1);
      const V b0 = site.load<V>(b[i], 0), b1 = site.load<V>(b[i], 1);
      add(sum0, a0, b0);
      add(sum1, a0, b1);
      add(sum1, a1, b0);
      add(sum2, a1, b1);
    }
    for (int i = 0; i < terms; i++, constant += 2 * out.limbs) {
      const V x0 = site.load<V>(x[i], 0), x1 = site.load<V>(x[i], 1), factor(*constant);
      add(sum0, x0, factor);
      add(sum1, x1, factor);
      if (x[i].parts > 2) add(sum2, site.load<V>(x[i], 2), factor);
    }
    site.store(out, 0, q.add(q.mul(sum0, q.radix), V(*constant)));
    if (out.parts > 1) site.store(out, 1, q.mul(sum1, q.radix));
    if (out.parts > 2) site.store(out, 2, q.mul(sum2, q.radix));
  }
};

}  // namespace fhe
