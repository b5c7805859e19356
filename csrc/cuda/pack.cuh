// A thread's few words, as the vector type of common/operations.hpp.
#pragma once

#include <cstring>

#include "common/modular.hpp"

namespace fhe::cuda {

template <int Width>
struct alignas(4 * Width) Pack {
  static constexpr int kWidth = Width;
  Word at[Width];

  template <class F>
  static FHE_INLINE Pack of(F f) {
    Pack pack;
    FHE_UNROLL
    for (int i = 0; i < Width; i++) pack.at[i] = f(i);
    return pack;
  }

  Pack() = default;
  FHE_INLINE explicit Pack(Word x) : Pack(of([&](int) { return x; })) {}

  static FHE_INLINE Pack counting(Word first) {
    return of([&](int i) { return first + i; });
  }
  static FHE_INLINE Pack gather(const Word* from) {
    return of([&](int i) { return from[i]; });
  }
  FHE_INLINE void scatter(Word* to) const { memcpy(to, at, sizeof at); }
  static FHE_INLINE Pack load(const Word* from) { return *reinterpret_cast<const Pack*>(from); }
  FHE_INLINE void store(Word* to) const { *reinterpret_cast<Pack*>(to) = *this; }

#define FHE_LANEWISE(name, Second, value)         \
  friend FHE_INLINE Pack name(Pack a, Second b) { \
    return of([&](int i) { return value; });      \
  }
  FHE_LANEWISE(operator+, Pack, a.at[i] + b.at[i])
  FHE_LANEWISE(operator-, Pack, a.at[i] - b.at[i])
  FHE_LANEWISE(operator*, Pack, a.at[i] * b.at[i])
  FHE_LANEWISE(operator^, Pack, a.at[i] ^ b.at[i])
  FHE_LANEWISE(operator<<, int, a.at[i] << b)
  FHE_LANEWISE(operator>>, int, a.at[i] >> b)
  FHE_LANEWISE(mul_high, Pack, fhe::mul_high(a.at[i], b.at[i]))
  FHE_LANEWISE(add_min, Pack, fhe::add_min(a.at[i], b.at[i]))
#undef FHE_LANEWISE
};

FHE_INLINE Pack<1> select_below(Pack<1> a, Pack<1> b, Pack<1> yes, Pack<1> no) {
  return Pack<1>(a.at[0] < b.at[0] ? yes.at[0] : no.at[0]);
}
FHE_INLINE bool any(Pack<1> x) { return x.at[0]; }

}  // namespace fhe::cuda
