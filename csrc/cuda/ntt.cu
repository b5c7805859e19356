// Transforms from and to coefficients in their natural order.
#include <algorithm>

#include "cuda/column_pass.cuh"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/row_pass.cuh"

namespace fhe::cuda {
namespace {

constexpr int kColumnWarps = 8, kWholeWarps = 16;
constexpr int kWarpWords = kExchangeWords / 2;  // holds a column tile, or half of an exchange
static_assert(kWarpWords >= kColumnWords);

// One column tile a warp, from tile `first` on. The block moves the coefficients together, since
// one tile alone is too narrow for whole sectors.
template <class Engine, bool Forward, Cache Policy>
FHE_DEVICE void column_block(const Tables& tables, const Limb& limb, Word* out, const Word* in,
                             int first, Word* tiles) {
  const ColumnPass<Engine> pass(tables);
  const Modulus q = limb.q;
  const int log_rows = tables.log_n - kLogRow, log_columns = kLogColumnTile - log_rows;
  const int log_quads = log_columns + (blockDim.x == 32 * kWholeWarps ? 2 : 1);
  const auto row = [&](int j) { return int(threadIdx.x + j * blockDim.x) >> log_quads; };
  const int column = 4 * (threadIdx.x & ((1 << log_quads) - 1));
  const auto natural = [&](int j) { return row(j) * kRow + (first << log_columns) + column; };
  const auto staged = [&](int j, int e) -> Word& {
    const int tile = (column + e) >> log_columns;
    return tiles[tile * kWarpWords +
                 coefficient_offset(log_rows, row(j), column + e - (tile << log_columns))];
  };
  Word* tile = tiles + warp_index() * kWarpWords;
  Words v;
  if constexpr (Forward) {
    load_quads<Cache::Once>(v, [&](int j) { return in + natural(j); });
    each_word(
        v, [&](int j, int e, Word& x) { staged(j, e) = q.mul_lazy(x, Constant{1, q.reciprocal}); });
    __syncthreads();
    pass.forward(out, first + warp_index(), tile, limb.prime, q);
  } else {
    pass.template inverse<Policy>(tile, in, first + warp_index(), limb.prime, q, limb.factor);
    __syncthreads();
    each_word(v, [&](int j, int e, Word& x) { x = staged(j, e); });
    store_quads(v, [&](int j) { return out + natural(j); });
  }
}

template <class Engine, bool Forward>
__global__ void __launch_bounds__(32 * kColumnWarps, resident_blocks<Engine>(32 * kColumnWarps))
    ntt_columns(const NttArguments args) {
  const int log_blocks = args.tables.log_n - kLogColumnTile - 3;
  const int item = blockIdx.x >> log_blocks, block = blockIdx.x - (item << log_blocks);
  const int part = blockIdx.y, i = blockIdx.z;
  take_turn();
  column_block<Engine, Forward, Cache::Once>(args.tables, args.basis[i], args.out.at(i, item, part),
                                             args.x.at(i, item, part), block * kColumnWarps,
                                             shared_memory());
}

// The half-done limb stays in shared memory. The other engines have slabs.cuh for this.
template <class Engine, bool Forward>
__global__ void __launch_bounds__(32 * kWholeWarps, resident_blocks<Engine>(32 * kWholeWarps))
    whole_ntt(const NttArguments args) {
  const Limb& limb = args.basis[blockIdx.z];
  const Modulus q = limb.q;
  const int n = 1 << args.tables.log_n, warps = blockDim.x / 32;
  const Word* in = args.x.at(blockIdx.z, blockIdx.x, blockIdx.y);
  Word* out = args.out.at(blockIdx.z, blockIdx.x, blockIdx.y);
  Word *half_done = shared_memory(), *tiles = half_done + n;
  const auto columns = [&](Word* to, const Word* from) {
    for (int first = 0; first < n / kColumnTile; first += warps) {
      column_block<Engine, Forward, Cache::Plain>(args.tables, limb, to, from, first, tiles);
      __syncthreads();
    }
  };
  take_turn();

  // A forward transform starts with the column pass.
  if constexpr (Forward) columns(half_done, in);

  // The row pass, two warps to a tile.
  for (int tile = warp_index() / 2; tile < n / kRowTile; tile += warps / 2) {
    const RowPass<Engine> pass(args.tables, tiles + warp_index() / 2 * kExchangeWords, tile,
                               limb.prime, q);
    Words v;
    if constexpr (Forward) {
      pass.template load_columns<Cache::Plain>(v, half_done);
      pass.forward(v);
      each_word(v, [&](int, int, Word& x) { x = q.below_q(q.below_2q(x)); });
      pass.store_values(v, out);
    } else {
      pass.template load_values<Cache::Once>(v, in);
      each_word(v, [&](int, int, Word& x) { x = q.mul_lazy(x, Constant{1, q.reciprocal}); });
      pass.inverse(v, half_done);
    }
  }

  // An inverse transform ends with the column pass.
  if constexpr (!Forward) {
    __syncthreads();
    columns(out, half_done);
  }
}

int whole_warps(int log_n) { return std::min(kWholeWarps, 1 << (log_n - kLogColumnTile)); }
std::size_t whole_words(int log_n) { return (1 << log_n) + whole_warps(log_n) * kWarpWords; }

}  // namespace

bool fp64_ntt_fits(const Device& device, int log_n) {
  return whole_words(log_n) <= device.max_shared_words;
}

void launch_fp64_ntt(Device& device, bool forward, const NttArguments& args) {
  using Engine = TensorCores<Fp64>;
  const int log_n = args.tables.log_n;
  launch(device, forward ? whole_ntt<Engine, true> : whole_ntt<Engine, false>,
         {std::size_t(args.out.items), args.out.parts, args.out.limbs}, 32 * whole_warps(log_n),
         whole_words(log_n), args);
}

void launch_ntt_columns(Device& device, NttEngine engine, bool forward, const NttArguments& args) {
  const std::size_t blocks = (1 << args.tables.log_n) / (kColumnTile * kColumnWarps);
  with_engine(engine, [&](auto tag) {
    using Engine = typename decltype(tag)::Type;
    launch(device, forward ? ntt_columns<Engine, true> : ntt_columns<Engine, false>,
           {blocks * args.out.items, args.out.parts, args.out.limbs}, 32 * kColumnWarps,
           kColumnWarps * kWarpWords, args);
  });
}

}  // namespace fhe::cuda
