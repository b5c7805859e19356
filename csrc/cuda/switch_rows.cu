// The row kernels of a key switch: forward passes of all digits and their products with the key,
// summed in registers, so that neither the transformed digits nor the sums reach memory. This is
// the sequential fusion of Choi, Kim and Ahn, "Cheddar: A Swift Fully Homomorphic Encryption
// Library Designed for GPU Architectures".
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/row_parts.cuh"

namespace fhe::cuda {
namespace {

// With `Operands`, the sum starts from the parts that are not switched.
template <class Engine, bool Operands = true>
class KeyProduct {
 public:
  FHE_DEVICE KeyProduct(const RowBlock<Engine>& block, RowQueue<Engine>& queue,
                        const SwitchRowsArguments& args)
      : block_(block), queue_(queue), args_(args), origin_(block.limb.origin) {}

  // Both parts of the sum, over 2^32 and below 3q. Leaves `after`, if any, requested, once the
  // kernel that writes it has finished.
  FHE_DEVICE void compute(Words& first, Words& second, const Word* after) {
    const int digits = args_.digits.size, owner = block_.limb.owner;
    const Word* raised = args_.raised.at(origin_, block_.item, 0);
    const Word* key = args_.key.at(block_.limb.key_limb, 0, 0);
    int digit = owner >= 0 ? owner : 0, left = digits;
    const auto request_next = [&] {
      FHE_UNROLL
      for (int part = 0; part < 2; part++) {
        queue_.request_key(
            part, key + args_.digits[digit] * args_.key.item_stride + part * args_.key.part_stride,
            gridDim.x == 1);
      }
      commit_copies();
      digit = digit + 1 == digits ? 0 : digit + 1;
      const Word* next = --left ? raised + digit * args_.raised.part_stride : after;
      if (!left && after) await_previous();
      if (next) queue_.request_columns(next);
      commit_copies();
    };

    // The limb's own digit needs no transform, and goes first.
    Words v;
    if (owner >= 0) {
      request_next();
      Operands ? start_with_operands(v) : load_part(v, args_.a, 0);
      accumulate(v);
    } else {
      queue_.request_columns(raised);
    }

    // Each other digit ends its ModUp with a row pass, while the next one and the key load.
    // The high words start below 3q / 4, and each digit adds less than q.
    _Pragma("unroll 1") for (int room = owner >= 0 ? 3 : 4; room; room = min(left, 2)) {
      _Pragma("unroll 1") for (; room && left; room--) {
        queue_.take_columns(v);
        request_next();
        queue_.forward(v);
        accumulate(v);
      }
      FHE_UNROLL
      for (int i = 0; i < 32; i++) sums_[i / 16][i % 16] = block_.q.fold(sums_[i / 16][i % 16]);
    }

    // One Montgomery reduction for the whole sum.
    FHE_UNROLL
    for (int i = 0; i < 16; i++) {
      first[i] = block_.q.montgomery(sums_[0][i]);
      second[i] = block_.q.montgomery(sums_[1][i]);
    }
  }

 private:
  FHE_DEVICE void load_part(Words& v, const View& view, int part) const {
    block_.pass.template load_values<Cache::Fresh>(v, view.at(origin_, block_.item, part));
  }

  // The tensor product (a0 b0, a0 b1 + a1 b0, a1 b1), or without b, the parts of a. Leaves the last
  // part, which is switched, in `v`, below q.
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
        v[i] = q.mul(q.montgomery(Wide(v[i]) * b1[i]), q.radix);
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

  FHE_DEVICE void accumulate(const Words& v) {
    keep_order();  // or the wait would start in the middle of the row pass
    await_copies_but<1>();
    FHE_UNROLL
    for (int j = 0; j < 8; j++) {
      const Quad key = queue_.key(j / 4, j % 4);
      FHE_UNROLL
      for (int e = 0; e < 4; e++) sums_[j / 4][j % 4 * 4 + e] += Wide(v[j % 4 * 4 + e]) * key.at[e];
    }
  }

  const RowBlock<Engine>& block_;
  RowQueue<Engine>& queue_;
  const SwitchRowsArguments& args_;
  const int origin_;
  Wide sums_[2][16] = {};
};

// The first digit's.
template <class Engine>
FHE_DEVICE void prefetch_key(const RowBlock<Engine>& block, const SwitchRowsArguments& args) {
  const int digit = args.digits[max(block.limb.owner, 0)];
  FHE_UNROLL
  for (int part = 0; part < 2; part++)
    block.pass.prefetch_tile(args.key.at(block.limb.key_limb, digit, part));
}

// First for the primes that ModDown removes; then, as `Final`, for those that remain.
template <class Engine, bool Final>
__global__ void __launch_bounds__(kRowThreads, resident_blocks<Engine>(kRowThreads, 64))
    switch_rows(const __grid_constant__ SwitchRowsArguments args) {
  const RowBlock<Engine> block(args.tables, args.limbs.limbs);
  RowQueue<Engine> queue(block.pass, shared_memory() + kExchangeWords);
  const auto lowered = [&](int part) { return args.lowered.at(block.index, block.item, part); };
  Words x = {}, second = {};
  if (Final || block.limb.origin >= 0) queue.request_twiddles();
  if (!Final) block.pass.template prefetch_twiddles<false>();
  if (!Final && block.limb.origin >= 0) prefetch_key(block, args);
  // The first form admits the next kernel only once the digits are finished. So the final form can
  // multiply them while that kernel still runs.
  if constexpr (!Final) await_previous();
  admit_next();

  // The key product, which is zero for a prime that the input lacks.
  if (block.limb.origin >= 0) {
    KeyProduct<Engine>(block, queue, args).compute(x, second, Final ? lowered(0) : nullptr);
  } else if constexpr (Final) {
    await_previous();
    queue.request_columns(lowered(0));
  }

  finish_parts<Final>(block, queue, args, x, second);
}

// A giant step of BSGS: a rotation whose result stays modulo QP.
template <class Engine>
__global__ void __launch_bounds__(kRowThreads, resident_blocks<Engine>(kRowThreads, 64))
    extended_rows(const __grid_constant__ ExtendedRowsArguments args) {
  const SwitchRowsArguments& rows = args.rows;
  const RowBlock<Engine> block(rows.tables, rows.limbs.limbs);
  RowQueue<Engine> queue(block.pass, shared_memory() + kExchangeWords);
  const Modulus& q = block.q;
  Words x, second, addend;
  queue.request_twiddles();
  prefetch_key(block, rows);
  take_turn();

  // The key product, plus the part that is not switched.
  KeyProduct<Engine, false>(block, queue, rows).compute(x, second, nullptr);
  block.pass.template load_values<Cache::Once>(addend, args.x.at(block.index, block.item, 0));
  each_word(x, [&](int j, int e, Word& y) { y = q.add(q.mul(y, q.radix), addend[4 * j + e]); });
  __syncthreads();

  // Each part takes the automorphism, and is added to `plus`.
  _Pragma("unroll 1") for (int part = 0; part < 2; part++) {
    const Quad to = block.pass.moved(x, rows.galois_inverse, queue.spare());
    if (args.plus.data) {
      const Word* plus = args.plus.at(block.index, block.item, part);
      load_quads<Cache::Once>(addend, [&](int j) { return plus + to.at[j]; });
      each_word(x, [&](int j, int e, Word& y) { y = q.add(y, addend[4 * j + e]); });
    }
    store_quads(x, [&](int j) { return rows.out.at(block.index, block.item, part) + to.at[j]; });
    each_word(x, [&](int j, int e, Word& y) { y = q.mul(second[4 * j + e], q.radix); });
  }
}

}  // namespace

void launch_extended_rows(Device& device, NttEngine engine, const ExtendedRowsArguments& args) {
  const Grid grid = row_grid(args.rows.tables, args.rows.limbs.size, args.rows.out.items, 1);
  with_engine(engine, [&](auto tag) {
    using Engine = typename decltype(tag)::Type;
    launch(device, extended_rows<Engine>, grid, kRowThreads,
           kExchangeWords + RowQueue<Engine>::kWords, args);
  });
}

void launch_switch_rows(Device& device, NttEngine engine, const SwitchRowsArguments& args) {
  const Grid grid = row_grid(args.tables, args.limbs.size, args.out.items, 1);
  with_engine(engine, [&](auto tag) {
    using Engine = typename decltype(tag)::Type;
    launch(device, args.lowered.data ? switch_rows<Engine, true> : switch_rows<Engine, false>, grid,
           kRowThreads, kExchangeWords + RowQueue<Engine>::kWords, args);
  });
}

}  // namespace fhe::cuda
