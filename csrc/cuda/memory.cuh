// Vector loads and stores, and the cache policy that each kind of data gets.
#pragma once

#include <cstring>
#include <type_traits>

#include "cuda/ptx.cuh"
#include "cuda/tables.hpp"

namespace fhe::cuda {

template <class To, class From>
FHE_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

enum class Cache {
  Plain,  // shared memory, or data that will be read again
  Once,   // data on its last use: first to leave L2
  Fresh,  // the same, for quads read before await_previous
  Table,  // never written while the context lives
};

template <class T>
using Raw =
    std::conditional_t<sizeof(T) == 16, uint4, std::conditional_t<sizeof(T) == 8, uint2, unsigned>>;

template <Cache Policy, class T>
FHE_DEVICE T load(const T* from) {
  const auto* raw = reinterpret_cast<const Raw<T>*>(from);
  if constexpr (Policy == Cache::Table)
    return bit_cast<T>(__ldg(raw));
  else if constexpr (Policy == Cache::Once)
    return bit_cast<T>(__ldcs(raw));
  else if constexpr (Policy == Cache::Fresh)
    return bit_cast<T>(load_fresh(raw));
  else
    return bit_cast<T>(*raw);
}

template <Cache Policy = Cache::Plain>
FHE_DEVICE Quad load_quad(const Word* from) {
  return load<Policy>(reinterpret_cast<const Quad*>(from));
}

template <class T>
FHE_DEVICE void store(Word* to, const T& words) {
  *reinterpret_cast<Raw<T>*>(to) = bit_cast<Raw<T>>(words);
}

FHE_DEVICE void store_quad(Word* to, const Quad& quad) { store(to, quad); }

// How most kernels start, having read only tables.
FHE_DEVICE void take_turn() {
  admit_next();
  await_previous();
}

FHE_DEVICE unsigned lane_index() { return threadIdx.x & 31; }

}  // namespace fhe::cuda
