// A radix-16 stage as a product with a matrix in shared memory, on INT8 tensor cores.
//
// A tile is a warp's 16 vectors of 16 words. Lane 4g + t holds words 4t to 4t + 3 of two of them,
// and the lanes of one g hold the same two. The four warps of a warpgroup multiply together, with
// one matrix. Any words give words below 2q.
#pragma once

#include "cuda/vectors.cuh"
#include "cuda/warpgroup.cuh"

namespace fhe::cuda {

// A tile as the left operand. wgmma's operands cannot lie in a thread's first 24 registers, and the
// rest of 64 have room for only 16 sums, so the outputs are made half at a time.
class Operand {
 public:
  FHE_DEVICE explicit Operand(const Word (*v)[4]) {
    FHE_UNROLL
    for (int i = 0; i < 8; i++) a_[i / 4][i % 4] = v[i % 2][i / 2];
  }

  // For words that were loaded as quads, which the assembler would try to load straight into
  // wgmma's registers. This step keeps their residues, and lets them wait elsewhere.
  FHE_DEVICE Operand(const Word (*v)[4], const Modulus& q) : Operand(v) {
    FHE_UNROLL
    for (int i = 0; i < 8; i++) a_[i / 4][i % 4] = q.below_2q(a_[i / 4][i % 4]);
  }

  // Sets words 2 half and 2 half + 1 of v[0] and v[1].
  FHE_DEVICE void multiply(Word (*v)[4], int half, const Word* matrix, const Modulus& q) {
    Word sums[4][4];
    product(sums, matrix + half * kMatrixWords / 4);
    FHE_UNROLL
    for (int i = 0; i < 4; i++) {
      Word& y = v[i / 2][2 * half + i % 2];
      y = reduce([&](int plane) { return sums[plane][i]; }, q);
      pin(y);
    }
    keep_order();
  }

 private:
  template <int Planes>
  FHE_DEVICE void product(Word (&sums)[Planes][4], const Word* b) {
    if constexpr (kHasWarpgroups) {
      FHE_UNROLL
      for (int i = 0; i < 8; i++) pin(a_[i / 4][i % 4]);
      begin_products();
      warpgroup_product(sums, a_, b, kMatrixWords / 2);
      commit_products();
      await_products_but<0>();
      FHE_UNROLL
      for (int i = 0; i < 4 * Planes; i++) pin(sums[i / 4][i % 4]);
    } else {
      FHE_UNROLL
      for (int plane = 0; plane < Planes; plane++) {
        FHE_UNROLL
        for (Word& sum : sums[plane]) sum = 0;
        FHE_UNROLL
        for (int step = 0; step < 2; step++) {
          const Word* mine = b + step * kMatrixWords / 2 + 64 * plane + lane_index();
          mma(sums[plane], a_[step], mine[0], mine[32]);
        }
      }
    }
  }

  // Int8::reduce, for 16 terms whose sums start at 0. With q = 2^16 r + 1 and low = 2^16 h + l, it
  // is high + h - l r + q. There high < q / 4, h < 2^14 and l r < q.
  template <class Sum>
  static FHE_DEVICE Word reduce(Sum sum, const Modulus& q) {
    const Word low = sum(0) + (sum(1) << 8), high = sum(2) + (sum(3) << 8);
    return multiply_add(low, 0 - (q.value >> 16), multiply_add((low >> 16) + 1, q.value, high));
  }

  Word a_[2][4];
};

struct Tile {
  Word v[2][4];

  // Calls f(k, e, v[k][e]).
  template <class F>
  FHE_DEVICE void each(F f) {
    FHE_UNROLL
    for (int i = 0; i < 8; i++) f(i / 4, i % 4, v[i / 4][i % 4]);
  }

  // For vectors that are neighbours in memory: first + e * stride has word 4t + e of both.
  FHE_DEVICE void load_pairs(const Word* first, int stride) {
    each([&](int k, int e, Word& x) {
      x = load<Cache::Plain>(reinterpret_cast<const Run<2>*>(first + e * stride)).at[k];
    });
  }
  FHE_DEVICE void store_pairs(Word* first, int stride) const {
    FHE_UNROLL
    for (int e = 0; e < 4; e++) store(first + e * stride, Run<2>{v[0][e], v[1][e]});
  }

  // For vectors that are runs in memory: first + k * stride has the lane's words of its vector k.
  FHE_DEVICE void load_quads(const Word* first, int stride) {
    each([&](int k, int e, Word& x) { x = load_quad(first + k * stride).at[e]; });
  }
  FHE_DEVICE void store_quads(Word* first, int stride) const {
    FHE_UNROLL
    for (int k = 0; k < 2; k++)
      store_quad(first + k * stride, {v[k][0], v[k][1], v[k][2], v[k][3]});
  }

  FHE_DEVICE void multiply(Operand operand, const Word* matrix, const Modulus& q) {
    operand.multiply(v, 0, matrix, q);
    operand.multiply(v, 1, matrix, q);
  }
  FHE_DEVICE void multiply(const Word* matrix, const Modulus& q) {
    multiply(Operand(v), matrix, q);
  }
};

// Multiplies four tiles. Each run goes to f, as from x.give, as soon as it is made.
template <class F>
FHE_DEVICE void give_products(const Vectors<4>& x, const Word* matrix, const Modulus& q, F f) {
  FHE_UNROLL
  for (int group = 0; group < 2; group++) {
    Operand low(x.v + 4 * group, q), high(x.v + 4 * group + 2, q);
    FHE_UNROLL
    for (int half = 0; half < 2; half++) {
      Word y[4][4];
      low.multiply(y, half, matrix, q);
      high.multiply(y + 2, half, matrix, q);
      FHE_UNROLL
      for (int e = 2 * half; e < 2 * half + 2; e++)
        f(group, e, Run<4>{y[0][e], y[1][e], y[2][e], y[3][e]});
    }
  }
}

}  // namespace fhe::cuda
