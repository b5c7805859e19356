// Where a transformed limb keeps each value.
//
// Index i is the value at psi^(2 * reverse(i) + 1), the usual bit-reversed order. Within each row
// of 256, the 16 values of one radix-16 output are stored as four quads 64 words apart, so that
// neighbouring GPU threads touch neighbouring 16 bytes with no exchange after the last stage.
#pragma once

#include "common/modular.hpp"

namespace fhe {

constexpr int kLogRow = 8, kRow = 1 << kLogRow;

FHE_INLINE Word reverse_bits(Word x, int bits) {
#ifdef __CUDA_ARCH__
  x = __brev(x);
#else
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  x = __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
#endif
  return Word(Wide(x) >> (32 - bits));
}

FHE_INLINE int position(int index) {
  return (index & ~0xfc) | (index & 0x0c) << 4 | (index & 0xf0) >> 2;
}

// The index that the value at `index` moves to when its exponent is multiplied by the odd `factor`.
// X -> X^g moves values by the factor g^-1 mod 2N.
FHE_INLINE int moved_index(int index, Word factor, int log_n) {
  return reverse_bits((2 * reverse_bits(index, log_n) + 1) * factor >> 1, log_n);
}

}  // namespace fhe
