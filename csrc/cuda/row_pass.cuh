// The row half of a transform: two warps, four rows.
//
// On the transformed side the words stay in registers, where products with keys and other
// polynomials can reach them. Every thread of the block must make the same calls.
#pragma once

#include "common/order.hpp"
#include "cuda/engines.cuh"

namespace fhe::cuda {

constexpr int kRowThreads = 64;
// The padding keeps the exchange between the two stages free of bank conflicts.
constexpr int kExchangeRow = 72, kExchangeQuad = 292, kExchangeWords = 4 * kExchangeQuad;

template <class Engine>
class RowPass {
 public:
  // `exchange` is kExchangeWords of shared memory.
  FHE_DEVICE RowPass(const Tables& tables, Word* exchange, int tile, int prime, const Modulus& q)
      : engine_(tables), exchange_(exchange), primes_(tables.primes + 2 * prime),
        rows_(tables.rows + (2 * prime << (tables.log_n - kLogRowTile)) + tile),
        log_n_(tables.log_n), tile_(tile), q_(q) {}

  FHE_DEVICE int start() const { return tile_ * kRowTile; }

  // Where quad j belongs in a transformed limb.
  FHE_DEVICE int at(int j) const {
    return start() + (vector(j) >> 4) * kRow + 4 * (vector(j) & 15) + 64 * engine_.quad(j);
  }

  template <Cache Policy>
  FHE_DEVICE void load_values(Words& v, const Word* limb) const {
    load_quads<Policy>(v, limb, [&](int j) { return at(j); });
  }

  FHE_DEVICE void store_values(const Words& v, Word* limb) const {
    store_quads(v, limb, [&](int j) { return at(j); });
  }

  // Stores with exponents multiplied by `move`. That takes the 16 words of a vector to another
  // vector, in a rotated order; `spare` is kRowTile words of shared memory in which to reorder them.
  FHE_DEVICE void store_moved(Words& v, Word* limb, Word move, Word* spare) const {
    int first[4];
    FHE_UNROLL
    for (int j = 0; j < 4; j++) first[j] = moved_index(start() + 16 * vector(j), move, log_n_);
    const auto slot = [&](int j, Word natural) { return natural % 16 * kRowThreads + vector(j); };
    const auto natural = [&](int j, int e) { return reverse_nibble(4 * engine_.quad(j) + e); };
    __syncwarp();
    each_word(v, [&](int j, int e, Word& x) {
      spare[slot(j, reverse_bits(first[j], 4) + natural(j, e) * move)] = x;
    });
    __syncwarp();
    each_word(v, [&](int j, int e, Word& x) { x = spare[slot(j, natural(j, e))]; });
    store_quads(v, limb, [&](int j) { return position(first[j] & ~15) + 64 * engine_.quad(j); });
  }

  // The input of `forward`, from a limb that a column pass left.
  template <Cache Policy>
  FHE_DEVICE void load_columns(Words& v, const Word* limb) const {
    each_word(v, [&](int j, int e, Word& x) { x = load<Policy>(limb + between(j, e)); });
  }

  // Takes and gives words below 4q.
  FHE_DEVICE void forward(Words& v) const {
    first_stage<true>(v);
    __syncthreads();
    each_word(v, [&](int j, int e, Word& x) { exchange_[strided(j, e)] = x; });
    __syncthreads();
    load_quads<Cache::Plain>(v, exchange_, [&](int j) { return run(j); });
    second_stage<true>(v);
  }

  // From words below 2q in `v` to words below 2q in `limb`, ready for a column pass.
  FHE_DEVICE void inverse(Words& v, Word* limb) const {
    second_stage<false>(v);
    __syncthreads();
    store_quads(v, exchange_, [&](int j) { return run(j); });
    __syncthreads();
    each_word(v, [&](int j, int e, Word& x) { x = exchange_[strided(j, e)]; });
    first_stage<false>(v);
    each_word(v, [&](int j, int e, Word& x) { limb[between(j, e)] = x; });
  }

 private:
  static FHE_DEVICE int reverse_nibble(int x) {
    return (x & 1) << 3 | (x & 2) << 1 | (x & 4) >> 1 | (x & 8) >> 3;
  }

  // First-stage vector 4c + r is columns c, c + 16, ... of row r. Second-stage vector 16r + i is
  // sixteenth i of row r.
  FHE_DEVICE int vector(int j) const { return (threadIdx.x & 32) + engine_.vector(j); }
  FHE_DEVICE int between(int j, int e) const { return start() + vector(j) + 64 * engine_.strided(j, e); }
  FHE_DEVICE int strided(int j, int e) const {
    const int v = vector(j);
    return (v >> 4) * kExchangeQuad + (v & 3) * kExchangeRow + (v >> 2 & 3) + 4 * engine_.strided(j, e);
  }
  FHE_DEVICE int run(int j) const {
    return (vector(j) >> 4) * kExchangeRow + 4 * (vector(j) & 15) + engine_.quad(j) * kExchangeQuad;
  }

  template <bool Forward>
  FHE_DEVICE void first_stage(Words& v) const {
    const RowTables& rows = rows_[Forward ? 0 : 1 << (log_n_ - kLogRowTile)];
    const auto slot = [](int vector) { return vector & 3; };
    const Stage<4, decltype(slot), true> stage{rows.first, primes_[!Forward].row_first_matrix, slot, 4,
                                               rows.twist + (threadIdx.x & 32)};
    engine_.template run<Forward>(v, stage, q_);
  }

  template <bool Forward>
  FHE_DEVICE void second_stage(Words& v) const {
    const PrimeTables& t = primes_[!Forward];
    const auto slot = [](int vector) { return vector & 15; };
    const Stage<16, decltype(slot)> stage{t.row_second, t.second_matrix, slot};
    engine_.template run<Forward>(v, stage, q_);
  }

  Engine engine_;
  Word* exchange_;
  const PrimeTables* primes_;
  const RowTables* rows_;
  int log_n_, tile_;
  Modulus q_;
};

}  // namespace fhe::cuda
