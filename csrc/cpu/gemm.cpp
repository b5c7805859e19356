// Matrix products of residues.
#include <algorithm>

#include "cpu/parallel.hpp"
#include "cpu/ring.hpp"

namespace fhe::cpu {

// The terms of a strip are first copied side by side. In place they are a power of two apart, and
// would all compete for one set of the cache.
void Ring::gemm(const Basis& basis, const Gemm& op, int, View) const {
  constexpr int kStrip = 128, kTerms = 95;
  const std::size_t strips = n / kStrip, polynomials = op.polynomials();
  const std::size_t work = std::size_t(kStrip) * op.terms * (1 + op.rows / 8);
  parallel_for(threads_, op.out.limbs * polynomials * strips, work, [&](std::size_t task) {
    const int limb = int(task / strips / polynomials), p = int(task / strips % polynomials);
    const int at = int(task % strips) * kStrip;
    alignas(64) Word strip[kTerms][kStrip];
    const Word* terms[kTerms + 1];
    Word weights[kTerms + 1];
    for (int first = 0; first < op.terms; first += kTerms) {
      const int count = std::min(kTerms, op.terms - first);
      for (int j = 0; j < count; j++) {
        std::copy_n(op.source(limb, p) + (first + j) * op.source_step() + at, kStrip, strip[j]);
        terms[j] = strip[j];
      }
      for (int i = 0; i < op.rows; i++) {
        Word* sum = op.target(limb, p) + i * op.target_step() + at;
        std::copy_n(op.plain.at(limb, 2 * at / n, i) + first, count, weights);
        // The sum so far is one more term.
        terms[count] = sum;
        weights[count] = 1;
        routines_->combine(sum, terms, weights, count + (first > 0), kStrip, basis.limbs[limb].q);
      }
    }
  });
}

}  // namespace fhe::cpu
