// Row passes on their own, with the word-by-word work on their transformed side.
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/row_parts.cuh"

namespace fhe::cuda {
namespace {

template <class Engine>
__global__ void __launch_bounds__(kRowThreads, resident_blocks<Engine>(kRowThreads))
    inverse_rows(const InverseRowsArguments args) {
  const RowBlock<Engine> block(args.tables, args.sources.limbs);
  const Modulus& q = block.q;
  const int limb = block.limb.limb, part = block.limb.part + block.part;
  Words v;
  block.pass.template prefetch_twiddles<false>();
  block.pass.prefetch_tile(args.x.at(limb, block.item, part));
  if (args.y.data) block.pass.prefetch_tile(args.y.at(limb, block.item, part));
  take_turn();
  block.pass.template load_values<Cache::Once>(v, args.x.at(limb, block.item, part));
  if (args.y.data) {
    Words w;
    block.pass.template load_values<Cache::Once>(w, args.y.at(limb, block.item, part));
    each_word(v, [&](int j, int e, Word& x) { x = q.montgomery(Wide(x) * w[4 * j + e]); });
  } else {
    each_word(v, [&](int, int, Word& x) { x = q.mul_lazy(x, Constant{1, q.reciprocal}); });
  }
  block.pass.inverse(v, args.out.at(block.index, block.item, block.part));
}

template <class Engine>
__global__ void __launch_bounds__(kRowThreads, resident_blocks<Engine>(kRowThreads))
    forward_rows(const ForwardRowsArguments args) {
  const RowBlock<Engine> block(args.tables, args.targets.limbs);
  Word* limb = args.x.at(block.limb.limb, block.item, block.limb.part + block.part);
  Words v;
  block.pass.template prefetch_twiddles<true>();
  take_turn();
  block.pass.template load_columns<Cache::Once>(v, limb);
  block.pass.forward(v);
  each_word(v, [&](int, int, Word& x) { x = block.q.below_q(block.q.below_2q(x)); });
  block.pass.store_values(v, limb);
}

template <class Engine>
__global__ void __launch_bounds__(kRowThreads, resident_blocks<Engine>(kRowThreads, 16))
    divide_rows(const DivideRowsArguments args) {
  const RowBlock<Engine> block(args.tables, args.targets.limbs);
  const int origin = block.limb.origin;
  Words x = {}, v;
  block.pass.template prefetch_twiddles<true>();
  if (origin >= 0) block.pass.prefetch_tile(args.x.at(origin, block.item, block.part));
  take_turn();
  block.pass.template load_columns<Cache::Once>(
      v, args.lowered.at(block.index, block.item, block.part));
  if (origin >= 0) {
    block.pass.template load_values<Cache::Once>(x, args.x.at(origin, block.item, block.part));
  }
  block.pass.forward(v);
  block.store_quotient(args.out.at(block.index, block.item, block.part), x, block.limb.factor, v,
                       args.galois_inverse, shared_memory() + kExchangeWords);
}

// KLSS's switch_rows, whose key product is added elsewhere. First for the primes that a rescale
// drops; then, as `Final`, for those that remain.
template <bool Final>
__global__ void __launch_bounds__(kRowThreads, resident_blocks<Butterfly>(kRowThreads, 64))
    unswitched_rows(const UnswitchedRowsArguments args) {
  const RowBlock<Butterfly> block(args.tables, args.limbs.limbs);
  RowQueue<Butterfly> queue(block.pass, shared_memory() + kExchangeWords);
  const auto load_part = [&](Words& v, const View& view, int part) {
    block.pass.load_values<Cache::Once>(v, view.at(block.limb.origin, block.item, part));
  };
  Words x = {}, second = {};
  if constexpr (Final) queue.request_twiddles();
  take_turn();
  if constexpr (Final) queue.request_columns(args.lowered.at(block.index, block.item, 0));

  // (a0 b0, a0 b1 + a1 b0), or all parts of a but the last.
  if (block.limb.origin >= 0 && args.b.data) {
    Words a0, a1, b0, b1;
    load_part(a0, args.a, 0);
    load_part(b0, args.b, 0);
    load_part(a1, args.a, 1);
    load_part(b1, args.b, 1);
    FHE_UNROLL
    for (int i = 0; i < 16; i++) {
      x[i] = block.q.montgomery(Wide(a0[i]) * b0[i]);
      second[i] = block.q.montgomery(Wide(a0[i]) * b1[i] + Wide(a1[i]) * b0[i]);
    }
  } else if (block.limb.origin >= 0) {
    load_part(x, args.a, 0);
    if (args.a.parts == 3) load_part(second, args.a, 1);
    const auto reduce = [&](int, int, Word& word) { word = block.q.montgomery(Word(0), word); };
    each_word(x, reduce);
    each_word(second, reduce);
  }
  finish_parts<Final>(block, queue, args, x, second);
}

}  // namespace

void launch_inverse_rows(Device& device, NttEngine engine, const InverseRowsArguments& args) {
  const Grid grid = row_grid(args.tables, args.sources.size, args.out.items, args.out.parts);
  with_engine(engine, [&](auto tag) {
    launch(device, inverse_rows<typename decltype(tag)::Type>, grid, kRowThreads, kExchangeWords,
           args);
  });
}

void launch_forward_rows(Device& device, NttEngine engine, const ForwardRowsArguments& args) {
  const Grid grid = row_grid(args.tables, args.targets.size, args.x.items, args.parts);
  with_engine(engine, [&](auto tag) {
    launch(device, forward_rows<typename decltype(tag)::Type>, grid, kRowThreads, kExchangeWords,
           args);
  });
}

void launch_divide_rows(Device& device, NttEngine engine, const DivideRowsArguments& args) {
  const Grid grid = row_grid(args.tables, args.targets.size, args.out.items, args.out.parts);
  with_engine(engine, [&](auto tag) {
    launch(device, divide_rows<typename decltype(tag)::Type>, grid, kRowThreads,
           kExchangeWords + kRowTile, args);
  });
}

void launch_unswitched_rows(Device& device, const UnswitchedRowsArguments& args) {
  launch(device, args.lowered.data ? unswitched_rows<true> : unswitched_rows<false>,
         row_grid(args.tables, args.limbs.size, args.out.items, 1), kRowThreads,
         kExchangeWords + RowQueue<Butterfly>::kWords, args);
}

}  // namespace fhe::cuda
