// The ChaCha20 block function of RFC 8439, one block in each lane of V.
#pragma once

#include "common/modular.hpp"

namespace fhe {

struct Seed {
  Word words[8];
};

struct Nonce {
  Word words[3];
};

template <int Bits, class V>
FHE_INLINE void chacha_step(V& a, const V& b, V& c) {
  a = a + b;
  c = c ^ a;
  c = (c << Bits) ^ (c >> (32 - Bits));
}

template <class V>
FHE_INLINE void quarter_round(V& a, V& b, V& c, V& d) {
  chacha_step<16>(a, b, d);
  chacha_step<12>(c, d, b);
  chacha_step<8>(a, b, d);
  chacha_step<7>(c, d, b);
}

template <class V>
FHE_INLINE void chacha20(V (&x)[16], const Seed& seed, V counter, const Nonce& nonce) {
  V start[16] = {V(0x61707865), V(0x3320646e), V(0x79622d32), V(0x6b206574)};
  FHE_UNROLL
  for (int i = 0; i < 8; i++) start[4 + i] = V(seed.words[i]);
  start[12] = counter;
  FHE_UNROLL
  for (int i = 0; i < 3; i++) start[13 + i] = V(nonce.words[i]);
  FHE_UNROLL
  for (int i = 0; i < 16; i++) x[i] = start[i];
  for (int round = 0; round < 10; round++) {
    FHE_UNROLL
    for (int i = 0; i < 4; i++) quarter_round(x[i], x[4 + i], x[8 + i], x[12 + i]);
    FHE_UNROLL
    for (int i = 0; i < 4; i++) {
      quarter_round(x[i], x[4 + (i + 1) % 4], x[8 + (i + 2) % 4], x[12 + (i + 3) % 4]);
    }
  }
  FHE_UNROLL
  for (int i = 0; i < 16; i++) x[i] = x[i] + start[i];
}

}  // namespace fhe
