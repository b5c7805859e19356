// Long modular dot products on tensor cores, with weights that are residues like any others.
#pragma once

#include "cuda/units.cuh"

namespace fhe::cuda {

// A step is the eight terms of one mma, and a group its eight rows of weights. A group's step is
// stored as [plane][term / 4][row][term % 4], so that lane l finds its b0 at l and its b1 at l
// + 32.
constexpr int kStepTerms = 8, kGroupRows = 8, kPlaneWords = kStepTerms * kGroupRows;

FHE_DEVICE int place_in_plane(int row, int term) { return term / 4 * 32 + row * 4 + term % 4; }

// `split` gives a weight's planes. `total` gives the sum of up to kMostTerms products over 2^32, as
// any word, from the planes' sums.
template <int Planes>
struct LongSum;

// A term adds at most 4 * 255^2 < 2^18 to a plane, so 2^13 of them stay below 2^31. The planes
// together are then below 2^56.
template <>
struct LongSum<Int8::kPlanes> {
  static constexpr int kMostTerms = 1 << 13;
  static constexpr Word kStart = 0;

  // Any word that is congruent to w * 256^k will do. `fraction` is that of a Limb.
  static FHE_DEVICE void split(Word (&planes)[4], Word w, const Modulus& q, Word fraction) {
    const Constant byte{1 << 8, fraction >> 8}, two_bytes{1 << 16, fraction};
    const Word w1 = q.mul_lazy(w, byte), w2 = q.mul_lazy(w, two_bytes), w3 = q.mul_lazy(w2, byte);
    const Word low[2] = {pick_bytes(w, w1, 0x5140), pick_bytes(w, w1, 0x7362)};
    const Word high[2] = {pick_bytes(w2, w3, 0x5140), pick_bytes(w2, w3, 0x7362)};
    FHE_UNROLL
    for (int p = 0; p < 4; p++)
      planes[p] = pick_bytes(low[p / 2], high[p / 2], p % 2 ? 0x7632 : 0x5410);
  }

  template <class Sum>
  static FHE_DEVICE Word total(Sum sum, const Modulus& q) {
    return q.montgomery(sum(0) + (Wide(sum(1)) << 8) + (Wide(sum(2)) << 16) + (Wide(sum(3)) << 24));
  }
};

// A reduced word adds less than 2^45 to a plane, so 2^7 of them stay below 2^52.
template <>
struct LongSum<Fp64::kPlanes> {
  static constexpr int kMostTerms = 1 << 7;
  static constexpr double kStart = 0x1p52;

  static FHE_DEVICE void split(Word (&planes)[2], Word w, const Modulus&, Word) {
    planes[0] = w & 0x7fff;
    planes[1] = w >> 15;
  }

  template <class Sum>
  static FHE_DEVICE Word total(Sum sum, const Modulus& q) {
    return Fp64::reduce(sum, q);
  }
};

}  // namespace fhe::cuda
