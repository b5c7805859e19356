// The vectorised transform of one limb: depth first down to the rows, then 16 x 16 in registers.
#pragma once

#include "common/butterflies.hpp"
#include "cpu/lanes.hpp"
#include "cpu/routines.hpp"

namespace fhe::cpu::FHE_ISA {

template <bool Forward>
struct Transform {
  static constexpr int kSlices = 16 / kLanes, kVectors = kRow / kLanes;
  const Modulus q;
  const Twiddles tables;
  const int rows;

  // In place on the `length` words of `node`. Forward takes words below 4q and gives them below q;
  // inverse takes and gives words below 2q.
  void descend(Word* x, int length, int node) const {
    if (length == kRow) return row(x, node);
    length == 2 * kRow ? split<2>(x, length, node) : split<4>(x, length, node);
  }

 private:
  FHE_INLINE auto below(int node) const {
    return [nodes = tables.nodes, node](int i) __attribute__((always_inline)) {
      const int blocks = 1 << (31 - __builtin_clz(i));
      return nodes[(node - 1) * blocks + i];
    };
  }

  static FHE_INLINE Shoup<Lanes> slice_of(const Sixteen& w, int slice) {
    return {Lanes::load(w.value + slice * kLanes), Lanes::load(w.quotient + slice * kLanes)};
  }

  template <int Radix>
  FHE_INLINE void split(Word* x, int length, int node) const {
    const int step = length / Radix;
    if constexpr (!Forward) {
      for (int k = 0; k < Radix; k++) descend(x + k * step, step, Radix * node + k);
    }
    const Modulus q = this->q;
    Constant w[Radix];
    for (int i = 1; i < Radix; i++) w[i] = below(node)(i);
    for (int i = 0; i < step; i += kLanes) {
      Lanes v[Radix];
      for (int k = 0; k < Radix; k++) v[k] = Lanes::load(x + k * step + i);
      layers<Forward>(v, [&](int k) { return w[k]; }, q);
      for (int k = 0; k < Radix; k++) v[k].store(x + k * step + i);
    }
    if constexpr (Forward) {
      for (int k = 0; k < Radix; k++) descend(x + k * step, step, Radix * node + k);
    }
  }

  // A radix-16 stage down the columns of the row seen as a 16 x 16 matrix.
  template <bool Last>
  FHE_INLINE void stage(Lanes* matrix, int node) const {
    for (int slice = 0; slice < kSlices; slice++) {
      Lanes v[16];
      FHE_UNROLL
      for (int i = 0; i < 16; i++) v[i] = matrix[i * kSlices + slice];
      if constexpr (Last) {
        layers<Forward>(v, [&](int i) { return slice_of(tables.last[i], slice); }, q);
      } else {
        if constexpr (Forward) layers<true>(v, below(node), q);
        const Shoup<Lanes> twist = slice_of(tables.row_twist[node - rows], slice);
        FHE_UNROLL
        for (int i = 0; i < 16; i++) v[i] = q.mul_lazy(v[i], twist);
        if constexpr (!Forward) layers<false>(v, below(node), q);
      }
      FHE_UNROLL
      for (int i = 0; i < 16; i++) matrix[i * kSlices + slice] = v[i];
    }
  }

  static FHE_INLINE void regroup_quads(Lanes* v) {
    FHE_UNROLL
    for (int i = 0; i < 4; i++) rotate_indices<Forward, 2, kVectors / 4>(v + i * kVectors / 4);
  }

  void row(Word* x, int node) const {
    Lanes v[kVectors];
    FHE_UNROLL
    for (int i = 0; i < kVectors; i++) v[i] = Lanes::load(x + i * kLanes);
    if constexpr (!Forward) regroup_quads(v);
    stage<!Forward>(v, node);
    rotate_indices<true, 4, kVectors>(v);
    stage<Forward>(v, node);
    if constexpr (Forward) regroup_quads(v);
    FHE_UNROLL
    for (int i = 0; i < kVectors; i++) {
      (Forward ? q.below_q(q.below_2q(v[i])) : v[i]).store(x + i * kLanes);
    }
  }
};

}  // namespace fhe::cpu::FHE_ISA
