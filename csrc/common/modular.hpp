// Arithmetic modulo a prime below 2^30, for host and device.
//
// The templates take a Word or any vector of words that has the same operators.
#pragma once

#include <cstddef>
#include <cstdint>

// Forced inlining also keeps code built for one instruction set out of another's objects.
#ifdef __CUDACC__
#define FHE_INLINE __host__ __device__ __forceinline__
#else
#define FHE_INLINE inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define FHE_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__) || defined(FHE_EMULATED)
#define FHE_UNROLL
#else
#define FHE_UNROLL _Pragma("GCC unroll 16")
#endif

namespace fhe {

using Word = std::uint32_t;
using Wide = std::uint64_t;

FHE_INLINE Word mul_high(Word a, Word b) {
#ifdef __CUDA_ARCH__
  return __umulhi(a, b);
#else
  return Word(Wide(a) * b >> 32);
#endif
}

// min(x + y, x), with wrap-around: one instruction on Hopper.
FHE_INLINE Word add_min(Word x, Word y) {
#ifdef __CUDA_ARCH__
  return __viaddmin_u32(x, y, x);
#else
  return x + y < x ? x + y : x;
#endif
}

// A fixed multiplier with its Shoup quotient, floor(value * 2^32 / q).
template <class V>
struct alignas(2 * alignof(V)) Shoup {
  V value, quotient;
};
using Constant = Shoup<Word>;

struct alignas(16) Modulus {
  // The multiples are stored because the compiler fuses add_min only if it cannot relate them.
  Word value, minus_q, minus_2q, twice;
  Constant radix;   // 2^32 mod q
  Word inverse;     // q^-1 mod 2^32
  Word reciprocal;  // floor(2^32 / q)
  Word two_to_47;   // 2^47 mod q

  static Modulus of(Word q) {
    Modulus m{
        q, 0 - q, 0 - 2 * q, 2 * q, {}, 1, Word((Wide(1) << 32) / q), Word((Wide(1) << 47) % q)};
    for (int i = 0; i < 5; i++) m.inverse *= 2 - q * m.inverse;
    m.radix = m.constant(Wide(1) << 32);
    return m;
  }

  Constant constant(Wide x) const { return {Word(x % value), Word((x % value << 32) / value)}; }

  // x < 4q gives a result below 2q.
  template <class V>
  FHE_INLINE V below_2q(V x) const {
    return add_min(x, V(minus_2q));
  }

  // x < 2q gives a result below q.
  template <class V>
  FHE_INLINE V below_q(V x) const {
    return add_min(x, V(minus_q));
  }

  // Any x gives x * w below 2q.
  template <class V, class W>
  FHE_INLINE V mul_lazy(V x, Shoup<W> w) const {
    return x * V(w.value) + mul_high(x, V(w.quotient)) * V(minus_q);
  }

  // Any x gives x * w below q.
  template <class V>
  FHE_INLINE V mul(V x, Constant w) const {
    return below_q(mul_lazy(x, w));
  }

  // Any x gives x below q.
  template <class V>
  FHE_INLINE V reduce(V x) const {
    return mul(x, Constant{1, reciprocal});
  }

  // (high * 2^32 + low) / 2^32, at most high + q.
  template <class V>
  FHE_INLINE V montgomery(V high, V low) const {
    return high - mul_high(low * V(inverse), V(value)) + V(value);
  }
  FHE_INLINE Word montgomery(Wide x) const { return montgomery(Word(x >> 32), Word(x)); }

  // x < 4q * 2^32 gives a result below 2q * 2^32.
  FHE_INLINE Wide fold(Wide x) const { return Wide(below_2q(Word(x >> 32))) << 32 | Word(x); }

  // The rest take and give values below q.
  template <class V>
  FHE_INLINE V add(V a, V b) const {
    return below_q(a + b);
  }
  template <class V>
  FHE_INLINE V sub(V a, V b) const {
    return below_q(a - b + V(value));
  }
  template <class V>
  FHE_INLINE V product(V a, V b) const {
    return mul(montgomery(mul_high(a, b), a * b), radix);
  }

  Word power(Word base, Wide exponent) const {
    Word result = 1;
    for (base %= value; exponent; exponent >>= 1, base = product(base, base)) {
      if (exponent & 1) result = product(result, base);
    }
    return result;
  }
  Word invert(Word x) const { return power(x, value - 2); }
};

}  // namespace fhe
