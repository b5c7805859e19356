// The interchangeable ways to do one radix-16 stage.
//
// A warp takes 32 vectors of 16 words, and each lane holds four quads. An engine says which: word e
// of quad j is element strided(j, e) of vector(j) in a pass's first stage, and element
// 4 * quad(j) + e in its second. Forward stages take and give words below 4q; inverse, below 2q.
#pragma once

#include "common/butterflies.hpp"
#include "cuda/units.cuh"

namespace fhe::cuda {

using Words = Word[16];

// `Slot` maps a vector to its twiddles.
template <int Vectors, class Slot, bool Twisted = false>
struct Stage {
  static constexpr bool kTwisted = Twisted, kSameForEveryQuad = Vectors <= 8;
  const StageTwiddles<Vectors>& twiddles;
  const StageMatrix& matrix;
  Slot slot;
  int depth = 4;
  const Pair* twist = nullptr;
};

struct Butterfly {
  FHE_DEVICE explicit Butterfly(const Tables&) {}

  FHE_DEVICE int vector(int) const { return lane_index(); }
  FHE_DEVICE int quad(int j) const { return j; }
  FHE_DEVICE int strided(int j, int e) const { return 4 * j + e; }

  template <bool Forward, class Stage>
  FHE_DEVICE void run(Words& v, const Stage& stage, const Modulus& q) const {
    Pair pairs[8];
    FHE_UNROLL
    for (int i = 0; i < 8; i++) {
      const int p = Forward ? i : 7 - i;
      pairs[p] = load<Cache::Table>(p == 0 && Stage::kTwisted
                                        ? stage.twist + lane_index()
                                        : &stage.twiddles.layered[p][stage.slot(lane_index())]);
    }
    step<Forward, Forward ? 1 : 8>(v, pairs, stage, q);
    step<Forward, Forward ? 2 : 4>(v, pairs, stage, q);
    step<Forward, Forward ? 4 : 2>(v, pairs, stage, q);
    step<Forward, Forward ? 8 : 1>(v, pairs, stage, q);
  }

 private:
  template <bool Forward, int Blocks, class Stage>
  static FHE_DEVICE void step(Words& v, const Pair (&pairs)[8], const Stage& stage, const Modulus& q) {
    if constexpr (Blocks == 1 && Stage::kTwisted) {
      // The twist's product stands in for the reduction of the word that has no twiddle.
      FHE_UNROLL
      for (int i = 0; i < 8; i++) {
        Word &x = v[i], &y = v[i + 8];
        const Word a = Forward ? mul_twiddle(x, pairs[0].at[0], q) : x;
        const Word b = Forward ? mul_twiddle(y, pairs[0].at[1], q) : y;
        x = Forward ? a + b : mul_twiddle(a + b, pairs[0].at[0], q);
        y = Forward ? a - b - q.minus_2q : mul_twiddle(a - b - q.minus_2q, pairs[0].at[1], q);
      }
    } else if (Blocks << stage.depth >= 16) {
      layer<Forward, Blocks>(v, [&](int i) { return pairs[i / 2].at[i % 2]; }, q);
    }
  }
};

// The data is the left operand, so results land in the lanes that held the inputs.
template <class Unit>
struct TensorCores {
  FHE_DEVICE explicit TensorCores(const Tables&) {}

  FHE_DEVICE int vector(int j) const { return (lane_index() >> 2) + 8 * j; }
  FHE_DEVICE int quad(int) const { return lane_index() & 3; }
  FHE_DEVICE int strided(int j, int e) const { return tensor_element(true, quad(j), e); }

  template <bool Forward, class Stage>
  FHE_DEVICE void run(Words& v, const Stage& stage, const Modulus& q) const {
    if constexpr (Forward) powers(v, stage, q);
    if constexpr (!Forward && Stage::kTwisted) twist(v, stage, q);
    product(v, Unit::fragments(stage.matrix) + lane_index(), q);
    if constexpr (Forward && Stage::kTwisted) twist(v, stage, q);
    if constexpr (!Forward) powers(v, stage, q);
  }

 private:
  template <class Stage>
  FHE_DEVICE void powers(Words& v, const Stage& stage, const Modulus& q) const {
    Pair pairs[2];
    FHE_UNROLL
    for (int i = 0; i < 16; i++) {
      const int j = i / 4, p = i / 2 % 2;
      if (i % 2 == 0 && (j == 0 || !Stage::kSameForEveryQuad)) {
        pairs[p] = load<Cache::Table>(&stage.twiddles.powers[2 * quad(j) + p][stage.slot(vector(j))]);
      }
      v[i] = mul_twiddle(v[i], pairs[p].at[i % 2], q);
    }
  }

  template <class Stage>
  FHE_DEVICE void twist(Words& v, const Stage& stage, const Modulus& q) const {
    FHE_UNROLL
    for (int j = 0; j < 4; j++) {
      const Twiddle w = load<Cache::Table>(stage.twist[vector(j)].at);
      FHE_UNROLL
      for (int e = 0; e < 4; e++) v[4 * j + e] = mul_twiddle(v[4 * j + e], w, q);
    }
  }

  static FHE_DEVICE void product(Words& v, const Quad* fragments, const Modulus& q) {
    using Number = typename Unit::Number;
    Words result;
    FHE_UNROLL
    for (int half = 0; half < 2; half++) {
      Quad b[Unit::kPlanes];
      FHE_UNROLL
      for (int p = 0; p < Unit::kPlanes; p++) {
        b[p] = load<Cache::Table>(fragments + 32 * (half * Unit::kPlanes + p));
      }
      FHE_UNROLL
      for (int first = 0; first < 16; first += 8) {
        Number sums[Unit::kPlanes][4];
        FHE_UNROLL
        for (int i = 0; i < 4 * Unit::kPlanes; i++) sums[i / 4][i % 4] = Unit::start(i / 4, q);
        FHE_UNROLL
        for (int e = 0; e < 4; e += 2) {
          const Word* x = v + first + e;
          const Number a[4] = {Unit::operand(x[0]), Unit::operand(x[4]), Unit::operand(x[1]),
                               Unit::operand(x[5])};
          FHE_UNROLL
          for (int p = 0; p < Unit::kPlanes; p++) {
            mma(sums[p], a, Unit::operand(b[p].at[e]), Unit::operand(b[p].at[e + 1]));
          }
        }
        FHE_UNROLL
        for (int i = 0; i < 4; i++) {
          result[first + i / 2 * 4 + 2 * half + i % 2] = Unit::reduce([&](int p) { return sums[p][i]; }, q);
        }
      }
    }
    FHE_UNROLL
    for (int i = 0; i < 16; i++) v[i] = result[i];
  }
};

// INT8 warps and butterfly warps in one block.
struct Fused {
  Butterfly butterfly;
  TensorCores<Int8> tensor;
  bool on_tensor_cores;

  // A block of two warps spreads them over the eight ranks, and blocks take turns.
  FHE_DEVICE explicit Fused(const Tables& tables)
      : butterfly(tables), tensor(tables),
        on_tensor_cores(int((warp_index() * (blockDim.x == 64 ? 4 : 1) + blockIdx.x + blockIdx.y) % 8) <
                        tables.tensor_warps) {}

  FHE_DEVICE int vector(int j) const { return on_tensor_cores ? tensor.vector(j) : butterfly.vector(j); }
  FHE_DEVICE int quad(int j) const { return on_tensor_cores ? tensor.quad(j) : butterfly.quad(j); }
  FHE_DEVICE int strided(int j, int e) const {
    return on_tensor_cores ? tensor.strided(j, e) : butterfly.strided(j, e);
  }

  template <bool Forward, class Stage>
  FHE_DEVICE void run(Words& v, const Stage& stage, const Modulus& q) const {
    on_tensor_cores ? tensor.run<Forward>(v, stage, q) : butterfly.run<Forward>(v, stage, q);
  }
};

template <class T>
struct Tag {
  using Type = T;
};

// Calls f(Tag<Engine>).
template <class F>
void with_engine(NttEngine engine, F f) {
  switch (engine) {
    case NttEngine::Butterfly: return f(Tag<Butterfly>{});
    case NttEngine::Int8: return f(Tag<TensorCores<Int8>>{});
    case NttEngine::Fp64: return f(Tag<TensorCores<Fp64>>{});
    case NttEngine::Fused: return f(Tag<Fused>{});
  }
}

// Calls f(j, e, v[4j + e]) for each of a lane's words.
template <class F>
FHE_DEVICE void each_word(Words& v, F f) {
  FHE_UNROLL
  for (int i = 0; i < 16; i++) f(i / 4, i % 4, v[i]);
}

// Quad j is at base[offset(j)].
template <Cache Policy, class Offset>
FHE_DEVICE void load_quads(Words& v, const Word* base, Offset offset) {
  FHE_UNROLL
  for (int j = 0; j < 4; j++) {
    const Quad x = load_quad<Policy>(base + offset(j));
    FHE_UNROLL
    for (int e = 0; e < 4; e++) v[4 * j + e] = x.at[e];
  }
}

template <class Offset>
FHE_DEVICE void store_quads(const Words& v, Word* base, Offset offset) {
  FHE_UNROLL
  for (int j = 0; j < 4; j++) {
    store_quad(base + offset(j), {v[4 * j], v[4 * j + 1], v[4 * j + 2], v[4 * j + 3]});
  }
}

}  // namespace fhe::cuda
