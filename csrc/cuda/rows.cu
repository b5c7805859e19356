// Row passes on their own, with the word-by-word work on their transformed side.
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/row_block.cuh"

namespace fhe::cuda {
namespace {

template <class Engine>
__global__ void __launch_bounds__(kRowThreads, resident_blocks<Engine>(kRowThreads))
    inverse_rows(const InverseRowsArguments args) {
  const RowBlock<Engine> block(args.tables, args.sources.limbs);
  const Modulus& q = block.q;
  const int limb = block.limb.limb, part = block.limb.part + block.part;
  Words v;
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
  take_turn();
  block.pass.template load_columns<Cache::Once>(
      v, args.lowered.at(block.index, block.item, block.part));
  if (origin >= 0) {
    block.pass.template load_values<Cache::Once>(x, args.x.at(origin, block.item, block.part));
  }
  block.store_quotient(args.out.at(block.index, block.item, block.part), x, block.limb.factor, v,
                       args.galois_inverse, shared_memory() + kExchangeWords);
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

}  // namespace fhe::cuda
