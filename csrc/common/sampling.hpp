// Uniform, ternary and Gaussian polynomials from ChaCha20. Every block stands on its own.
#pragma once

#include <cmath>

#include "common/chacha20.hpp"
#include "common/order.hpp"
#include "common/pointwise.hpp"

namespace fhe {

// Sixteen values below q from each of the blocks `first`, `first` + 1, ... of polynomial `item`.
// The nonce is (q, item, attempt). A word keeps the first attempt that falls below the largest
// multiple of q, so there is no bias.
template <class V>
FHE_INLINE void sample_below(Word (&out)[16][V::kWidth], const Modulus& q, const Seed& seed,
                             int item, int first) {
  const V limit(q.reciprocal * q.value);
  V kept[16], fresh[16];
  FHE_UNROLL
  for (int i = 0; i < 16; i++) kept[i] = limit;
  for (Word attempt = 0, rejected = 1; rejected; attempt++) {
    chacha20(fresh, seed, V::counting(first), Nonce{{q.value, Word(item), attempt}});
    V open(0);
    FHE_UNROLL
    for (int i = 0; i < 16; i++) {
      kept[i] = select_below(kept[i], limit, kept[i], fresh[i]);
      open = select_below(kept[i], limit, open, V(1));
    }
    rejected = any(open);
  }
  FHE_UNROLL
  for (int i = 0; i < 16; i++) q.reduce(kept[i]).scatter(out[i]);
}

// Uniform residues in part 0. Word i of the stream is the value with bit-reversed index i.
struct Uniform {
  static constexpr int kGpuWidth = 1;
  View out;
  Seed seed;

  Extent extent() const { return {out.limbs, out.items, 16}; }

  template <class V>
  FHE_INLINE void apply(const Site& site) const {
    Word words[16][V::kWidth];
    sample_below<V>(words, site.modulus(), seed, site.item, site.index);
    for (int lane = 0; lane < V::kWidth; lane++) {
      Word* to = out.at(site.limb, site.item, 0) + position(16 * (site.index + lane));
      FHE_UNROLL
      for (int i = 0; i < 16; i++) to[position(i)] = words[i][lane];
    }
  }
};

// Coefficients uniform in {-1, 0, 1}.
struct Ternary {
  static constexpr int kGpuWidth = 1;
  Reals out;
  Seed seed;
  Modulus three = Modulus::of(3);

  Extent extent() const { return {1, out.items, 16}; }

  template <class V>
  FHE_INLINE void apply(const Site& site) const {
    Word words[16][V::kWidth];
    sample_below<V>(words, three, seed, site.item, site.index);
    double* to = out.data + std::size_t(site.item) * site.n + 16 * site.index;
    for (int lane = 0; lane < V::kWidth; lane++) {
      FHE_UNROLL
      for (int i = 0; i < 16; i++) to[16 * lane + i] = int(words[i][lane]) - 1;
    }
  }
};

// Discrete Gaussian coefficients. Of 64 bits, one is the sign, and 63 are compared with every entry
// of a table of tail probabilities, so that the time does not depend on the value.
struct Gaussian {
  static constexpr int kGpuWidth = 1, kTail = 29;  // P(|x| > 29) is below 2^-63
  static constexpr long double kSigma = 3.19L;
  Reals out;
  Seed seed;
  Wide beyond[kTail];  // P(|x| > k) * 2^63

  Gaussian(Reals out, Seed seed) : out(out), seed(seed) {
    long double tails[2 * kTail + 1] = {};
    for (int k = 2 * kTail; k > 0; k--) {
      tails[k - 1] = tails[k] + 2 * std::exp(-k * k / (2 * kSigma * kSigma));
    }
    for (int k = 0; k < kTail; k++) beyond[k] = Wide(tails[k] / (1 + tails[0]) * 0x1p63L);
  }

  Extent extent() const { return {1, out.items, 8}; }

  template <class V>
  FHE_INLINE void apply(const Site& site) const {
    V block[16];
    chacha20(block, seed, V::counting(site.index), Nonce{{0, Word(site.item), 0}});
    double* to = out.data + std::size_t(site.item) * site.n + 8 * site.index;
    FHE_UNROLL
    for (int i = 0; i < 8; i++) {
      const V low = block[2 * i], sign = block[2 * i + 1] >> 31,
              high = block[2 * i + 1] ^ (sign << 31);
      V size(0);
      for (int k = 0; k < kTail; k++) {
        const V borrow = select_below(low, V(Word(beyond[k])), V(1), V(0));
        size = size + ((high - V(Word(beyond[k] >> 32)) - borrow) >> 31);
      }
      Word values[V::kWidth];
      select_below(sign, V(1), size, V(0) - size).scatter(values);
      for (int lane = 0; lane < V::kWidth; lane++) to[8 * lane + i] = int(values[lane]);
    }
  }
};

}  // namespace fhe
