// How the row kernels of both key switches end.
#pragma once

#include "cuda/row_block.cuh"
#include "cuda/row_queue.cuh"

namespace fhe::cuda {

// Each part, over 2^32 and below 3q, finishes ModDown and takes the automorphism, or starts
// ModDown's inverse transform. To finish, it needs part 0 of `lowered` to have been requested.
template <bool Final, class Engine, class Arguments>
FHE_DEVICE void finish_parts(const RowBlock<Engine>& block, RowQueue<Engine>& queue,
                             const Arguments& args, Words& x, const Words& second) {
  const Constant factor = block.limb.montgomery_factor;
  _Pragma("unroll 1") for (int part = 0; part < 2; part++) {
    Word* out = args.out.at(block.index, block.item, part);
    if constexpr (Final) {
      Words v;
      queue.take_columns(v);
      if (part == 0) queue.request_columns(args.lowered.at(block.index, block.item, 1));
      queue.forward(v);
      block.store_quotient(out, x, factor, v, args.galois_inverse, queue.spare());
    } else {
      each_word(x, [&](int, int, Word& word) { word = block.q.below_2q(word); });
      block.pass.inverse(x, out);
    }
    each_word(x, [&](int j, int e, Word& word) { word = second[4 * j + e]; });
  }
}

}  // namespace fhe::cuda
