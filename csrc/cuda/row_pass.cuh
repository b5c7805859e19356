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

struct RowTwiddles {
  Pair first[8][4], second[8][16];
};

template <class Engine>
class RowPass {
 public:
  // `exchange` is kExchangeWords of shared memory.
  FHE_DEVICE RowPass(const Tables& tables, Word* exchange, int tile, int prime, const Modulus& q)
      : engine_(tables),
        exchange_(exchange),
        primes_(tables.primes + 2 * prime),
        rows_(tables.rows + (2 * prime << (tables.log_n - kLogRowTile)) + tile),
        log_n_(tables.log_n),
        tile_(tile),
        q_(q) {}

  FHE_DEVICE int start() const { return tile_ * kRowTile; }
  FHE_DEVICE const Engine& engine() const { return engine_; }

  // Where a lane's quads of a transformed limb are.
  template <class T>
  FHE_DEVICE auto values(T* limb) const {
    return of_warp(false, limb + start(), [](Place p) {
      return p.vector / 16 * kRow + p.vector % 16 * 4 + 16 * p.element;
    });
  }

  template <Cache Policy>
  FHE_DEVICE void load_values(Words& v, const Word* limb) const {
    load_quads<Policy>(v, values(limb));
  }

  FHE_DEVICE void store_values(const Words& v, Word* limb) const { store_quads(v, values(limb)); }

  // X -> X^g, from g^-1 mod 2N. It gives each quad's new position. The 16 words of a vector go to
  // another vector, in a rotated order; `spare` is kRowTile words of shared memory for that.
  FHE_DEVICE Quad moved(Words& v, Word galois_inverse, Word* spare) const {
    const Place lane = engine_.lane(false);
    const auto vector = [&](int j) {
      return 32 * warp() + lane.vector + engine_.step(false, j, 0).vector;
    };
    const auto element = [&](int j, int e) {
      return lane.element + engine_.step(false, j, e).element;
    };
    const auto slot = [&](int j, Word natural) {
      return spare + vector(j) + natural % 16 * kRowThreads;
    };
    int first[4];
    FHE_UNROLL
    for (int j = 0; j < 4; j++)
      first[j] = moved_index(start() + 16 * vector(j), galois_inverse, log_n_);
    __syncwarp();
    store_words(v, [&](int j, int e) {
      return slot(j, reverse_bits(first[j], 4) + reverse_nibble(element(j, e)) * galois_inverse);
    });
    __syncwarp();
    load_words<Cache::Plain>(v,
                             [&](int j, int e) { return slot(j, reverse_nibble(element(j, e))); });
    const auto to = [&](int j) -> Word { return position(first[j] & ~15) + 16 * element(j, 0); };
    return {to(0), to(1), to(2), to(3)};
  }

  // Starts to bring this tile of a limb into L2, which is safe before await_previous.
  FHE_DEVICE void prefetch_tile(const Word* limb) const {
    prefetch(limb + start() + 16 * threadIdx.x);
  }

  // The same for the twiddles of butterflies.
  template <bool Forward>
  FHE_DEVICE void prefetch_twiddles() const {
    const RowTables& rows = this->rows<Forward>();
    const unsigned i = 2 * threadIdx.x;
    prefetch(warp() ? rows.first.layered[0] + i % 32 : rows.twist + i % 64);
    prefetch(primes_[!Forward].row_second.layered[0] + i);
  }

  // Starts to copy the forward twiddles of butterflies to `to`, and gives this thread's twist.
  FHE_DEVICE Pair request_twiddles(RowTwiddles& to) const {
    const auto copy = [](Pair* to, const Pair* from) {
      copy_quad_async(&to[threadIdx.x].at->value, &from[threadIdx.x].at->value);
    };
    if (!warp()) copy(to.first[0], rows<true>().first.layered[0]);
    copy(to.second[0], primes_->row_second.layered[0]);
    copy(to.second[4], primes_->row_second.layered[4]);
    return load<Cache::Table>(rows<true>().twist + threadIdx.x);
  }

  // The input of `forward`, from a limb that a column pass left.
  template <Cache Policy>
  FHE_DEVICE void load_columns(Words& v, const Word* limb) const {
    load_words<Policy>(v, between(limb));
  }

  // Takes and gives words below 4q.
  FHE_DEVICE void forward(Words& v) const {
    first_stage<true>(v);
    __syncthreads();
    store_words(v, strided());
    __syncthreads();
    load_quads<Cache::Plain>(v, runs());
    second_stage<true>(v);
  }

  // The same with butterflies and those twiddles. A barrier must follow their arrival, and the pass
  // before this one.
  FHE_DEVICE void forward(Words& v, const RowTwiddles& twiddles, const Pair& twist) const {
    twisted_layer<true>(v, twist, q_);
    layers<true, 2>(
        v, [&](int p) { return load<Cache::Plain>(twiddles.first[p] + threadIdx.x % 4); }, q_);
    store_words(v, strided());
    __syncthreads();
    load_quads<Cache::Plain>(v, runs());
    layers<true>(
        v, [&](int p) { return load<Cache::Plain>(twiddles.second[p] + threadIdx.x % 16); }, q_);
  }

  // From words below 2q in `v` to words below 2q in `limb`, ready for a column pass.
  FHE_DEVICE void inverse(Words& v, Word* limb) const {
    second_stage<false>(v);
    __syncthreads();
    store_quads(v, runs());
    __syncthreads();
    load_words<Cache::Plain>(v, strided());
    first_stage<false>(v);
    store_words(v, between(limb));
  }

 private:
  static FHE_DEVICE unsigned warp() { return threadIdx.x / 32 % 2; }
  static FHE_DEVICE int reverse_nibble(int x) {
    return (x & 1) << 3 | (x & 2) << 1 | (x & 4) >> 1 | (x & 8) >> 3;
  }

  // First-stage vector 4c + r is columns c, c + 16, ... of row r. Second-stage vector 16r + i is
  // sixteenth i of row r.
  template <class T, class Offset>
  FHE_DEVICE auto of_warp(bool strided, T* base, Offset offset) const {
    return addresses(engine_, strided, base + offset(Place{32 * warp(), 0}), offset);
  }
  template <class T>
  FHE_DEVICE auto between(T* limb) const {
    return of_warp(true, limb + start(), [](Place p) { return p.vector + 64 * p.element; });
  }
  FHE_DEVICE auto strided() const {
    return of_warp(true, exchange_, [](Place p) {
      return p.vector / 16 * kExchangeQuad + p.vector % 4 * kExchangeRow + p.vector / 4 % 4 +
             4 * p.element;
    });
  }
  FHE_DEVICE auto runs() const {
    return of_warp(false, exchange_, [](Place p) {
      return p.vector / 16 * kExchangeRow + p.vector % 16 * 4 + p.element / 4 * kExchangeQuad;
    });
  }

  template <bool Forward>
  FHE_DEVICE const RowTables& rows() const {
    return rows_[Forward ? 0 : 1 << (log_n_ - kLogRowTile)];
  }

  template <bool Forward>
  FHE_DEVICE void first_stage(Words& v) const {
    const RowTables& rows = this->rows<Forward>();
    const auto slot = [](int vector) { return vector & 3; };
    const Stage<4, decltype(slot), true> stage{rows.first, primes_[!Forward].row_first_matrix, slot,
                                               4, rows.twist + 32 * warp()};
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
