// What a kernel is told about its operands.
#pragma once

#include "common/modular.hpp"

namespace fhe {

constexpr int kMaxLimbs = 128;   // in one polynomial
constexpr int kMaxSources = 63;  // in one base conversion

// An array of shape (limbs, items, parts, N). A lone item has stride 0, so it broadcasts.
struct View {
  Word* data = nullptr;
  int limbs = 0, items = 0, parts = 0;
  std::ptrdiff_t limb_stride = 0, item_stride = 0, part_stride = 0;

  FHE_INLINE Word* at(int limb, int item, int part) const {
    return data + limb * limb_stride + item * item_stride + part * part_stride;
  }
};

// A contiguous array of shape (items, N).
struct Reals {
  double* data = nullptr;
  int items = 0;
};

// One limb's share of an operation. The fields are those of `Limb` in backend/protocol.py.
struct Limb {
  Modulus q;
  Constant factor;
  Constant montgomery_factor;  // factor * 2^32, for input that a Montgomery reduction left
  int prime, limb, part, origin, owner, key_limb;
  Word fraction;  // floor(2^48 / q)
};

// A short list that travels in a kernel's arguments.
struct Indices {
  int size = 0;
  std::uint8_t values[2 * kMaxLimbs];

  FHE_INLINE int operator[](int i) const { return values[i]; }
};

// A base conversion computes sum(y_i * Q / q_i) - v * Q. With v = round(sum(y_i / q_i)) that is the
// centred value. v is summed in 16-bit fixed point, so every back end rounds it alike; the start
// is one half plus the mean truncation. The result is within (1/2 + 2^-10) Q of zero.
constexpr int kFractionBits = 16;
FHE_INLINE Word overflow_start(int sources) { return (1 << (kFractionBits - 1)) + sources / 2; }

}  // namespace fhe
