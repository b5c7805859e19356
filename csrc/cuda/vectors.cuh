// Thirty-two words in a thread's registers, as vectors that share their twiddles.
#pragma once

#include "cuda/layers.cuh"

namespace fhe::cuda {

template <int Width>
struct alignas(4 * Width) Run {
  Word at[Width];
};

// Neighbouring vectors of `Size` words each, moved a run of neighbours at a time.
template <int Size>
struct Vectors {
  static constexpr int kCount = 32 / Size, kWidth = kCount < 4 ? kCount : 4;
  Word v[kCount][Size];

  // Calls f(group, element, run).
  template <class F>
  FHE_DEVICE void give(F f) const {
    FHE_UNROLL
    for (int i = 0; i < 32 / kWidth; i++) {
      Run<kWidth> run;
      FHE_UNROLL
      for (int k = 0; k < kWidth; k++) run.at[k] = v[i / Size * kWidth + k][i % Size];
      f(i / Size, i % Size, run);
    }
  }

  template <class Address>
  FHE_DEVICE void store_runs(Address address) const {
    give([&](int g, int e, auto run) { store(address(g, e), run); });
  }

  template <Cache Policy, class Address>
  FHE_DEVICE void load_runs(Address address) {
    FHE_UNROLL
    for (int i = 0; i < 32 / kWidth; i++) {
      const auto run =
          load<Policy>(reinterpret_cast<const Run<kWidth>*>(address(i / Size, i % Size)));
      FHE_UNROLL
      for (int k = 0; k < kWidth; k++) v[i / Size * kWidth + k][i % Size] = run.at[k];
    }
  }

  template <class F>
  FHE_DEVICE void each(F f) {
    FHE_UNROLL
    for (int i = 0; i < 32; i++) f(v[i / Size][i % Size]);
  }

  // Only words from a user are ever out of range.
  FHE_DEVICE void bring_below(Word limit, const Modulus& q) {
    Word most = 0;
    each([&](Word x) { most = max(most, x); });
    if (most >= limit) each([&](Word& x) { x = q.mul_lazy(x, Constant{1, q.reciprocal}); });
  }

  // The layers of `Blocks` or more runs. Twiddles 2p and 2p + 1 are at pairs[p * stride].
  template <bool Forward, int Blocks = 1>
  FHE_DEVICE void layers(const Pair* pairs, int stride, const Modulus& q) {
    if constexpr (Blocks < Size) {
      if constexpr (!Forward) layers<false, 2 * Blocks>(pairs, stride, q);
      Pair pair;
      FHE_UNROLL
      for (int b = 0; b < Blocks; b++) {
        if (b % 2 == 0) pair = load<Cache::Table>(pairs + (Blocks + b) / 2 * stride);
        FHE_UNROLL
        for (auto& vector : v) split_run<Forward, Blocks>(vector, b, pair, q);
      }
      if constexpr (Forward) layers<true, 2 * Blocks>(pairs, stride, q);
    }
  }
};

}  // namespace fhe::cuda
