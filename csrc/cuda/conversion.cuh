// Base conversion as a matrix product between column tiles in shared memory.
//
// One call is one warp's share: 64 positions of kGroup targets, from `terms` rows of words below
// 2^30. The results are below 3q. Targets past `last` have zero constants and are never read.
#pragma once

#include "cuda/column_pass.cuh"

namespace fhe::cuda {

// The strides spread the rows of a fragment over the banks.
constexpr int kSourceStride = kColumnWords, kTargetStride = kColumnWords + 4;

struct CudaConversion {
  static FHE_DEVICE int group_quads(int terms) { return 2 * terms; }

  static FHE_DEVICE void run(Word* out, const Word* in, int terms, const Quad* matrix,
                             const Limb* targets, int last) {
    const int half = lane_index() >> 4, at = 4 * (lane_index() & 15);
    const auto modulus = [&](int i) -> const Modulus& { return targets[min(4 * half + i, last)].q; };
    Wide sums[16] = {};
    for (int term = 0; term < terms; term++) {
      const Quad y = load_quad(in + term * kSourceStride + at);
      const Quad w = load<Cache::Table>(matrix + 2 * term + half);
      FHE_UNROLL
      for (int i = 0; i < 16; i++) sums[i] += Wide(w.at[i / 4]) * y.at[i % 4];
      // Eight terms add less than 2q to a high word.
      if (term % 8 == 7) {
        FHE_UNROLL
        for (int i = 0; i < 16; i++) sums[i] = modulus(i / 4).fold(sums[i]);
      }
    }
    Words v;
    FHE_UNROLL
    for (int j = 0; j < 4; j++) {
      const Modulus q = modulus(j);
      FHE_UNROLL
      for (int e = 0; e < 4; e++) v[4 * j + e] = q.montgomery(q.fold(sums[4 * j + e]));
    }
    store_quads(v, [&](int j) { return out + (4 * half + j) * kTargetStride + at; });
  }
};

// The left operand is eight targets by two planes. A lane's quad of data feeds four products, which
// leave it two quads of one target.
template <class Unit>
struct TensorConversion {
  static constexpr int kPairs = Unit::kPlanes / 2;

  static FHE_DEVICE int group_quads(int terms) { return (terms + 7) / 8 * kPairs * 32; }

  static FHE_DEVICE void run(Word* out, const Word* in, int terms, const Quad* matrix,
                             const Limb* targets, int last) {
    using Number = typename Unit::Number;
    const int g = lane_index() >> 2, t = lane_index() & 3;
    const Modulus q = targets[min(g, last)].q;
    _Pragma("unroll 1")
    for (int at = 0; at < 64; at += 32) {
      Number sums[4][kPairs][4];
      const auto add_terms = [&](int step) {
        const Word* y = in + at + 4 * g;
        const Quad y0 = load_quad(y + min(8 * step + t, terms - 1) * kSourceStride);
        const Quad y1 = load_quad(y + min(8 * step + t + 4, terms - 1) * kSourceStride);
        FHE_UNROLL
        for (int pair = 0; pair < kPairs; pair++) {
          const Quad w = load<Cache::Table>(matrix + (step * kPairs + pair) * 32 + lane_index());
          const Number a[4] = {Unit::operand(w.at[0]), Unit::operand(w.at[1]), Unit::operand(w.at[2]),
                               Unit::operand(w.at[3])};
          FHE_UNROLL
          for (int e = 0; e < 4; e++) mma(sums[e][pair], a, Unit::operand(y0.at[e]), Unit::operand(y1.at[e]));
        }
      };
      FHE_UNROLL
      for (int i = 0; i < 16 * kPairs; i++) sums[i % 4][i / 16][i / 4 % 4] = Unit::start(i / 8, q);
      add_terms(0);
      _Pragma("unroll 1")
      for (int step = 1; 8 * step < terms; step++) add_terms(step);
      FHE_UNROLL
      for (int side = 0; side < 2; side++) {
        Quad result;
        FHE_UNROLL
        for (int e = 0; e < 4; e++) {
          result.at[e] = Unit::reduce([&](int p) { return sums[e][p / 2][p % 2 * 2 + side]; }, q);
        }
        store_quad(out + g * kTargetStride + at + 8 * t + 4 * side, result);
      }
    }
  }
};

}  // namespace fhe::cuda
