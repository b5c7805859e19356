// The interchangeable ways to do one radix-16 stage.
//
// A warp takes 32 vectors of 16 words, and each lane holds four quads. An engine says which: word e
// of quad j is at lane(strided) + step(strided, j, e). A pass's first stage is strided; in its
// second, a quad is four neighbouring elements. Forward stages take and give words below 4q, and
// inverse stages below 2q.
//
// The INT8 and fused engines follow Fan et al., "WarpDrive: GPU-Based Fully Homomorphic Encryption
// Acceleration Leveraging Tensor and CUDA Cores", and the FP64 engine follows Jiao et al., "Neo".
#pragma once

#include "cuda/layers.cuh"
#include "cuda/units.cuh"

namespace fhe::cuda {

using Words = Word[16];

// A lane's place and a step's have no bits in common, so their addresses add up, and the step's
// become immediate offsets.
struct Place {
  unsigned vector, element;
};

// `Slot` maps a vector to its twiddles.
template <int Vectors, class Slot, bool Twisted = false>
struct Stage {
  static constexpr bool kTwisted = Twisted;
  static constexpr int kVectors = Vectors;
  const StageTwiddles<Vectors>& twiddles;
  const StageMatrix& matrix;
  Slot slot;
  int depth = 4;
  const Pair* twist = nullptr;
};

struct Butterfly {
  static constexpr int kRegisters = 64;

  FHE_DEVICE explicit Butterfly(const Tables&) {}

  FHE_DEVICE Place lane(bool) const { return {lane_index(), 0}; }
  FHE_DEVICE Place step(bool, unsigned j, unsigned e) const { return {0, 4 * j + e}; }

  template <bool Forward, class Stage>
  FHE_DEVICE void run(Words& v, const Stage& stage, const Modulus& q) const {
    Pair pairs[8];
    FHE_UNROLL
    for (int i = 0; i < 8; i++) {
      const int p = Forward ? i : 7 - i;
      pairs[p] = load<Cache::Table>(p == 0 && Stage::kTwisted
                                        ? stage.twist + lane_index()
                                        : stage.twiddles.layered[p] + stage.slot(lane_index()));
    }
    one_layer<Forward, Forward ? 1 : 8>(v, pairs, stage, q);
    one_layer<Forward, Forward ? 2 : 4>(v, pairs, stage, q);
    one_layer<Forward, Forward ? 4 : 2>(v, pairs, stage, q);
    one_layer<Forward, Forward ? 8 : 1>(v, pairs, stage, q);
  }

 private:
  template <bool Forward, int Blocks, class Stage>
  static FHE_DEVICE void one_layer(Words& v, const Pair (&pairs)[8], const Stage& stage,
                                   const Modulus& q) {
    if constexpr (Blocks == 1 && Stage::kTwisted) {
      twisted_layer<Forward>(v, pairs[0], q);
    } else if (Blocks << stage.depth >= 16) {
      FHE_UNROLL
      for (int b = 0; b < Blocks; b++) split_run<Forward, Blocks>(v, b, pairs[(Blocks + b) / 2], q);
    } else if (Forward && Blocks << stage.depth == 8) {
      // The next layer is the first, but expects what this one would have left.
      FHE_UNROLL
      for (int i = 0; i < 16; i++) v[i] -= i & 8 / Blocks ? q.twice : 0;
    }
  }
};

// The data is the left operand, so results land in the lanes that held the inputs.
template <class Unit>
struct TensorCores {
  static constexpr int kRegisters = Unit::kPlanes == 4 ? 80 : 128;

  FHE_DEVICE explicit TensorCores(const Tables&) {}

  FHE_DEVICE Place lane(bool strided) const {
    return {lane_index() >> 2, tensor_element(strided, lane_index() & 3, 0)};
  }
  FHE_DEVICE Place step(bool strided, unsigned j, unsigned e) const {
    return {8 * j, tensor_element(strided, 0, e)};
  }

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
    const Pair* mine = stage.twiddles.powers[lane_index() % 4 * 2] + stage.slot(lane_index() / 4);
    Pair pairs[2];
    FHE_UNROLL
    for (int i = 0; i < 16; i++) {
      const int j = i / 4, p = i / 2 % 2;
      if (i % 2 == 0 && (j == 0 || Stage::kVectors > 8)) {
        pairs[p] = load<Cache::Table>(mine + p * Stage::kVectors + stage.slot(8 * j));
      }
      v[i] = q.mul_lazy(v[i], pairs[p].at[i % 2]);
    }
  }

  template <class Stage>
  FHE_DEVICE void twist(Words& v, const Stage& stage, const Modulus& q) const {
    FHE_UNROLL
    for (int j = 0; j < 4; j++) {
      const Constant w = load<Cache::Table>((stage.twist + lane_index() / 4 + 8 * j)->at);
      FHE_UNROLL
      for (int e = 0; e < 4; e++) v[4 * j + e] = q.mul_lazy(v[4 * j + e], w);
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
          result[first + i / 2 * 4 + 2 * half + i % 2] =
              Unit::reduce([&](int p) { return sums[p][i]; }, q);
        }
      }
    }
    FHE_UNROLL
    for (int i = 0; i < 16; i++) v[i] = result[i];
  }
};

// INT8 warps and butterfly warps in one block.
struct Fused {
  static constexpr int kRegisters = 80;
  Butterfly butterfly;
  TensorCores<Int8> tensor;
  bool on_tensor_cores;

  // A block of two warps spreads them over the eight ranks, and blocks take turns.
  FHE_DEVICE explicit Fused(const Tables& tables)
      : butterfly(tables),
        tensor(tables),
        on_tensor_cores(int((warp_index() * (blockDim.x == 64 ? 4 : 1) + blockIdx.x + blockIdx.y) %
                            8) < tables.tensor_warps) {}

  FHE_DEVICE Place lane(bool strided) const {
    return on_tensor_cores ? tensor.lane(strided) : butterfly.lane(strided);
  }
  FHE_DEVICE Place step(bool strided, unsigned j, unsigned e) const {
    return on_tensor_cores ? tensor.step(strided, j, e) : butterfly.step(strided, j, e);
  }

  template <bool Forward, class Stage>
  FHE_DEVICE void run(Words& v, const Stage& stage, const Modulus& q) const {
    on_tensor_cores ? tensor.run<Forward>(v, stage, q) : butterfly.run<Forward>(v, stage, q);
  }
};

// For __launch_bounds__: the blocks that leave a thread the engine's registers, and `extra` more.
template <class Engine>
constexpr int resident_blocks(int threads, int extra = 0) {
  return 65536 / (threads * (Engine::kRegisters + extra));
}

template <class T>
struct Tag {
  using Type = T;
};

// Calls f(Tag<Engine>).
template <class F>
void with_engine(NttEngine engine, F f) {
  switch (engine) {
    case NttEngine::Butterfly:
      return f(Tag<Butterfly>{});
    case NttEngine::Int8:
      return f(Tag<TensorCores<Int8>>{});
    case NttEngine::Fp64:
      return f(Tag<TensorCores<Fp64>>{});
    case NttEngine::Fused:
      return f(Tag<Fused>{});
  }
}

// Calls f(j, e, v[4j + e]) for each of a lane's words.
template <class F>
FHE_DEVICE void each_word(Words& v, F f) {
  FHE_UNROLL
  for (int i = 0; i < 16; i++) f(i / 4, i % 4, v[i]);
}

// Maps (j, e) to the address of a lane's word, given the offset of each place from `base`.
template <class Engine, class T, class Offset>
FHE_DEVICE auto addresses(const Engine& engine, bool strided, T* base, Offset offset) {
  return [=, mine = base + offset(engine.lane(strided))](int j, int e = 0) {
    return mine + offset(engine.step(strided, j, e));
  };
}

template <Cache Policy, class Address>
FHE_DEVICE void load_words(Words& v, Address address) {
  each_word(v, [&](int j, int e, Word& x) { x = load<Policy>(address(j, e)); });
}

template <class Address>
FHE_DEVICE void store_words(Words& v, Address address) {
  each_word(v, [&](int j, int e, Word& x) { *address(j, e) = x; });
}

template <Cache Policy, class Address>
FHE_DEVICE void load_quads(Words& v, Address address) {
  FHE_UNROLL
  for (int j = 0; j < 4; j++) {
    const Quad x = load_quad<Policy>(address(j));
    FHE_UNROLL
    for (int e = 0; e < 4; e++) v[4 * j + e] = x.at[e];
  }
}

template <class Address>
FHE_DEVICE void store_quads(const Words& v, Address address) {
  FHE_UNROLL
  for (int j = 0; j < 4; j++) {
    store_quad(address(j), {v[4 * j], v[4 * j + 1], v[4 * j + 2], v[4 * j + 3]});
  }
}

}  // namespace fhe::cuda
