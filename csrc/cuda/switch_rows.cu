// The row kernels of a key switch: forward passes of all digits and their products with the key,
// summed in registers, so that neither the transformed digits nor the sums reach memory.
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/row_block.cuh"

#ifndef FHE_SWITCH_EXTRA
#define FHE_SWITCH_EXTRA 88
#endif

namespace fhe::cuda {
namespace {

template <class Engine>
class KeyProduct {
 public:
  FHE_DEVICE KeyProduct(const RowBlock<Engine>& block, const SwitchRowsArguments& args)
      : block_(block), args_(args), origin_(block.limb.origin), owner_(block.limb.owner),
        key_limb_(block.limb.key_limb) {}

  // Both parts of the sum, over 2^32 and below 2q. `after` is the limb that the caller reads next.
  FHE_DEVICE void compute(Words& first, Words& second, const Word* after) {
    const int digits = args_.digits.size;
    Words v;
    // The limb's own digit needs no transform, and goes first.
    int digit = owner_ >= 0 ? owner_ : 0;
    fetch_key(digit);
    if (owner_ >= 0) start_with_operands(v);
    _Pragma("unroll 1")
    for (int step = 0; step < digits; step++) {
      const int next = digit + 1 == digits ? 0 : digit + 1;
      const bool transform = digit != owner_;
      if (transform) block_.pass.template load_columns<Cache::Once>(v, raised(digit));
      if (step + 1 < digits) {
        fetch(raised(next));
        fetch_key(next);
      } else if (after) {
        fetch(after);
      }
      if (transform) block_.pass.forward(v);
      accumulate(v, digit);
      // The high words start below q / 2, and each digit adds less than q.
      if (step % 2) each_sum([&](Wide& sum) { sum = block_.q.fold(sum); });
      digit = next;
    }
    FHE_UNROLL
    for (int i = 0; i < 16; i++) {
      first[i] = block_.q.below_2q(block_.q.montgomery(sums_[0][i]));
      second[i] = block_.q.below_2q(block_.q.montgomery(sums_[1][i]));
    }
  }

  FHE_DEVICE void fetch(const Word* limb) const {
#ifndef FHE_NO_PREFETCH
    if (threadIdx.x == 0) prefetch(limb + block_.pass.start(), kRowTile);
#endif
  }

 private:
  FHE_DEVICE const Word* raised(int digit) const { return args_.raised.at(origin_, block_.item, digit); }
  FHE_DEVICE const Word* key(int digit, int part) const {
    return args_.key.at(key_limb_, args_.digits[digit], part);
  }
  FHE_DEVICE void fetch_key(int digit) const {
    if (block_.item == 0) {
      fetch(key(digit, 0));
      fetch(key(digit, 1));
    }
  }
  FHE_DEVICE void load_part(Words& v, const View& view, int part) const {
    block_.pass.template load_values<Cache::Once>(v, view.at(origin_, block_.item, part));
  }

  template <class F>
  FHE_DEVICE void each_sum(F f) {
    FHE_UNROLL
    for (int i = 0; i < 32; i++) f(sums_[i / 16][i % 16]);
  }

  // Leaves the part that is switched in `v`.
  FHE_DEVICE void start_with_operands(Words& v) {
    const Modulus& q = block_.q;
    Words a0;
    load_part(a0, args_.a, 0);
    load_part(v, args_.a, args_.a.parts - 1);
    if (args_.b.data) {
      Words b0, b1;
      load_part(b0, args_.b, 0);
      load_part(b1, args_.b, 1);
      FHE_UNROLL
      for (int i = 0; i < 16; i++) {
        sums_[0][i] = Wide(a0[i]) * b0[i];
        sums_[1][i] = Wide(a0[i]) * b1[i] + Wide(v[i]) * b0[i];
        v[i] = q.mul_lazy(q.montgomery(Wide(v[i]) * b1[i]), q.radix);
      }
    } else {
      Words a1 = {};
      if (args_.a.parts == 3) load_part(a1, args_.a, 1);
      FHE_UNROLL
      for (int i = 0; i < 16; i++) {
        sums_[0][i] = a0[i];
        sums_[1][i] = a1[i];
      }
    }
  }

  FHE_DEVICE void accumulate(const Words& v, int digit) {
    Words k[2];
    FHE_UNROLL
    for (int part = 0; part < 2; part++) {
      if (gridDim.x == 1) {
        block_.pass.template load_values<Cache::Once>(k[part], key(digit, part));
      } else {
        block_.pass.template load_values<Cache::Plain>(k[part], key(digit, part));
      }
    }
    FHE_UNROLL
    for (int i = 0; i < 32; i++) sums_[i / 16][i % 16] += Wide(v[i % 16]) * k[i / 16][i % 16];
  }

  const RowBlock<Engine>& block_;
  const SwitchRowsArguments& args_;
  const int origin_, owner_, key_limb_;
  Wide sums_[2][16] = {};
};

template <class Engine, bool Final>
__global__ void __launch_bounds__(kRowThreads, resident_blocks<Engine>(kRowThreads, FHE_SWITCH_EXTRA))
    switch_rows(const __grid_constant__ SwitchRowsArguments args) {
  const RowBlock<Engine> block(args.tables, args.limbs.limbs);
  KeyProduct<Engine> product(block, args);
  const auto lowered = [&](int part) { return args.lowered.at(block.index, block.item, part); };
  Words x = {}, second = {};
  await_previous();
  if (block.limb.origin >= 0) product.compute(x, second, Final ? lowered(0) : nullptr);
  if constexpr (Final) product.fetch(lowered(1));
  _Pragma("unroll 1")
  for (int part = 0; part < 2; part++) {
    Word* out = args.out.at(block.index, block.item, part);
    if constexpr (Final) {
      block.store_quotient(out, x, block.limb.montgomery_factor, lowered(part), args.move);
    } else {
      block.pass.inverse(x, out);
    }
    each_word(x, [&](int j, int e, Word& word) { word = second[4 * j + e]; });
  }
}

}  // namespace

void launch_switch_rows(Device& device, NttEngine engine, const SwitchRowsArguments& args) {
  const Grid grid = row_grid(args.tables, args.limbs.size, args.out.items, 1);
  with_engine(engine, [&](auto tag) {
    using Engine = typename decltype(tag)::Type;
    launch(device, args.lowered.data ? switch_rows<Engine, true> : switch_rows<Engine, false>, grid,
           kRowThreads, kDividingWords, args);
  });
}

}  // namespace fhe::cuda
