// A vector of words as wide as the instruction set that this file is compiled for.
#pragma once

#include <cstring>
#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "common/modular.hpp"

namespace fhe::cpu::FHE_ISA {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Words = Word __attribute__((vector_size(4 * kLanes)));
using Wides = Wide __attribute__((vector_size(4 * kLanes)));

// Lane i of the result is lane Pick::from(i) of a followed by b.
template <class Pick, Word... I>
FHE_INLINE Words shuffle(Words a, Words b, std::integer_sequence<Word, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::from(I)...);
#else
  return __builtin_shuffle(a, b, Words{Pick::from(I)...});
#endif
}
template <class Pick>
FHE_INLINE Words shuffle(Words a, Words b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<Word, kLanes>());
}
template <Word Half>
struct Zip {
  static constexpr Word from(Word i) { return Half * kLanes / 2 + i / 2 + i % 2 * kLanes; }
};
template <Word Odd>
struct Unzip {
  static constexpr Word from(Word i) { return 2 * i + Odd; }
};
template <Word High>
struct Halves {
  static constexpr Word from(Word i) { return i - i % 2 + High + i % 2 * kLanes; }
};

struct Lanes {
  static constexpr int kWidth = kLanes;
  Words words;

  Lanes() = default;
  FHE_INLINE Lanes(Words w) : words(w) {}
  FHE_INLINE explicit Lanes(Word w) : words(Words{} + w) {}

  static FHE_INLINE Lanes load(const Word* from) {
    Words w;
    std::memcpy(&w, from, sizeof w);
    return w;
  }
  FHE_INLINE void store(Word* to) const { std::memcpy(to, &words, sizeof words); }
  // The GPU tells a local array from global memory; here they are alike.
  static FHE_INLINE Lanes gather(const Word* from) { return load(from); }
  FHE_INLINE void scatter(Word* to) const { store(to); }

  static FHE_INLINE Lanes counting(Word first) {
    Words w{};
    for (int i = 0; i < kLanes; i++) w[i] = first + i;
    return w;
  }
};

FHE_INLINE Lanes operator+(Lanes a, Lanes b) { return a.words + b.words; }
FHE_INLINE Lanes operator-(Lanes a, Lanes b) { return a.words - b.words; }
FHE_INLINE Lanes operator*(Lanes a, Lanes b) { return a.words * b.words; }
FHE_INLINE Lanes operator^(Lanes a, Lanes b) { return a.words ^ b.words; }
FHE_INLINE Lanes operator<<(Lanes a, int bits) { return a.words << bits; }
FHE_INLINE Lanes operator>>(Lanes a, int bits) { return a.words >> bits; }

FHE_INLINE Lanes select_below(Lanes a, Lanes b, Lanes yes, Lanes no) {
  return a.words < b.words ? yes.words : no.words;
}
FHE_INLINE Lanes add_min(Lanes x, Lanes y) {
  const Words a = x.words, b = a + y.words;
  return b < a ? b : a;
}
FHE_INLINE bool any(Lanes x) {
  Word seen = 0;
  for (int i = 0; i < kLanes; i++) seen |= x.words[i];
  return seen;
}

// Multiplies the low halves.
FHE_INLINE Wides widening_product(Wides a, Wides b) {
#if defined(__AVX512F__)
  return Wides(_mm512_maskz_mul_epu32(0xff, __m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Wides(_mm256_mul_epu32(__m256i(a), __m256i(b)));
#elif defined(__SSE2__)
  return Wides(_mm_mul_epu32(__m128i(a), __m128i(b)));
#else
  return (a & 0xffffffff) * (b & 0xffffffff);
#endif
}

// A 64-bit sum of products in each lane.
struct Sums {
  Wides even{}, odd{};

  FHE_INLINE void add_product(Lanes a, Lanes b) {
    even += widening_product(Wides(a.words), Wides(b.words));
    odd += widening_product(Wides(a.words) >> 32, Wides(b.words) >> 32);
  }
  FHE_INLINE Lanes low() const { return shuffle<Halves<0>>(Words(even), Words(odd)); }
  FHE_INLINE Lanes high() const { return shuffle<Halves<1>>(Words(even), Words(odd)); }
};

FHE_INLINE Lanes mul_high(Lanes a, Lanes b) {
  Sums product;
  product.add_product(a, b);
  return product.high();
}

// Rotates the bits of each word's index by `Bits`: left, or right if not `Left`.
template <bool Left, int Bits, int Count>
FHE_INLINE void rotate_indices(Lanes* v) {
  FHE_UNROLL
  for (int round = 0; round < Bits; round++) {
    Lanes next[Count];
    FHE_UNROLL
    for (int i = 0; i < Count / 2; i++) {
      if constexpr (Left) {
        next[2 * i] = shuffle<Zip<0>>(v[i].words, v[i + Count / 2].words);
        next[2 * i + 1] = shuffle<Zip<1>>(v[i].words, v[i + Count / 2].words);
      } else {
        next[i] = shuffle<Unzip<0>>(v[2 * i].words, v[2 * i + 1].words);
        next[i + Count / 2] = shuffle<Unzip<1>>(v[2 * i].words, v[2 * i + 1].words);
      }
    }
    FHE_UNROLL
    for (int i = 0; i < Count; i++) v[i] = next[i];
  }
}

}  // namespace fhe::cpu::FHE_ISA
