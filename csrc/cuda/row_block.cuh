// What the kernels of one row tile a block have in common.
#pragma once

#include "cuda/device.hpp"
#include "cuda/row_pass.cuh"

namespace fhe::cuda {

// Items vary fastest, so that a batch finds twiddles and keys in the caches. Limbs go from the
// last, which a column kernel has written most recently.
inline Grid row_grid(const Tables& tables, int limbs, int items, int parts) {
  return {std::size_t(items), parts << (tables.log_n - kLogRowTile), limbs};
}

template <class Engine>
struct RowBlock {
  const int index = gridDim.z - 1 - blockIdx.z, item = blockIdx.x, part;
  const Limb& limb;
  const Modulus q;
  const RowPass<Engine> pass;

  FHE_DEVICE RowBlock(const Tables& tables, const Limb* limbs)
      : part(blockIdx.y >> (tables.log_n - kLogRowTile)),
        limb(limbs[index]),
        q(limb.q),
        pass(tables, shared_memory(), blockIdx.y - (part << (tables.log_n - kLogRowTile)),
             limb.prime, q) {}

  // Stores x * factor - v, for any x and v below 4q. `spare` is as in RowPass::moved.
  FHE_DEVICE void store_quotient(Word* out, const Words& x, Constant factor, Words& v,
                                 Word galois_inverse, Word* spare) const {
    each_word(v, [&](int j, int e, Word& y) {
      y = q.below_q(q.below_2q(q.mul_lazy(x[4 * j + e], factor) - q.below_2q(y) + q.twice));
    });
    if (galois_inverse == 1) {
      pass.store_values(v, out);
    } else {
      const Quad to = pass.moved(v, galois_inverse, spare);
      store_quads(v, [&](int j) { return out + to.at[j]; });
    }
  }
};

}  // namespace fhe::cuda
