// Hoisted baby steps, and their sums with periodic diagonals.
#include <algorithm>

#include "common/order.hpp"
#include "cpu/parallel.hpp"
#include "cpu/ring.hpp"

namespace fhe::cpu {

// One row at a time, since a rotation takes rows to rows. Rotated rows are kept in the order of
// their indices, where the words that share a factor are neighbours.
void Ring::rotated_gemm(const Basis& basis, const RotatedGemm& op, int) const {
  constexpr int kAtOnce = 32;
  const int rows = n / kRow, run = std::min(1 << op.log_run, kRow);
  std::vector<int> sources(std::size_t(op.count) * n);
  parallel_for(threads_, op.count, n, [&](std::size_t r) {
    for (int i = 0; i < n; i++)
      sources[r * n + i] = position(moved_index(i, op.rotations[r].galois, log_n));
  });
  const std::vector<Word> ones(kRow, 1);
  const std::size_t tasks = std::size_t(op.out.limbs) * rows * op.out.items;
  parallel_for(threads_, tasks, kRow * op.count, [&](std::size_t task) {
    const int item = int(task % op.out.items), row = int(task / op.out.items % rows) * kRow;
    const int i = int(task / op.out.items / rows);
    const Limb& limb = basis.limbs[i];
    alignas(64) Word sums[RotatedGemm::kSums][kRow], rotated[kAtOnce][kRow], unmoved[kRow];

    const auto rotate = [&](Word* to, int r, int part) {
      const RotatedGemm::Rotation& rotation = op.rotations[r];
      const int *source = &sources[std::size_t(r) * n + row], from = *source & -kRow;
      const Word *a[kMaxLimbs + 1], *b[kMaxLimbs + 1];
      int terms = 0;
      if (i < op.x.limbs && !(part && rotation.key)) {
        a[terms] = op.x.at(i, item, part) + from;
        b[terms++] = ones.data();
      }
      for (int d = 0; rotation.key && d < op.digits.size; d++) {
        a[terms] = (d == limb.owner ? op.x.at(i, item, 1) : op.raised.at(i, item, d)) + from;
        b[terms++] = rotation.key + Wide(limb.key_limb) * rotation.limb_stride +
                     (2 * op.digits[d] + part) * n + from;
      }
      routines_->dot(unmoved, a, b, terms, kRow, limb.q);
      for (int j = 0; j < kRow; j++) to[j] = unmoved[source[j] - from];
    };

    // Adds the rotations from `first` on to sum s, whose next factor is `pick`.
    const auto add = [&](int s, int first, int count, int& pick) {
      const Word *terms[kAtOnce + 1] = {sums[s]}, *factors[kAtOnce + 1];
      Word weights[kAtOnce + 1] = {1};
      int used = 1;
      for (int r = first; r < first + count; r++) {
        if (!(op.factors[s].present[r / 8] >> r % 8 & 1)) continue;
        terms[used] = rotated[r - first];
        factors[used++] = op.plain.at(i, pick++, 0);
      }
      for (int at = 0; at < kRow; at += run) {
        for (int k = 1; k < used; k++) weights[k] = factors[k][(row + at) >> op.log_run];
        routines_->combine(sums[s] + at, terms, weights, used, run, limb.q);
        for (int k = 0; k < used; k++) terms[k] += run;
      }
    };

    for (int part = 0; part < 2; part++) {
      int picks[RotatedGemm::kSums];
      for (int s = 0; s < op.out.parts / 2; s++) {
        picks[s] = op.factors[s].first;
        for (int j = 0; j < kRow; j++)
          sums[s][j] = op.plus.data ? op.plus.at(i, item, 2 * s + part)[row + position(j)] : 0;
      }
      for (int first = 0; first < op.count; first += kAtOnce) {
        const int count = std::min(kAtOnce, op.count - first);
        for (int r = 0; r < count; r++) rotate(rotated[r], first + r, part);
        for (int s = 0; s < op.out.parts / 2; s++) add(s, first, count, picks[s]);
      }
      for (int s = 0; s < op.out.parts / 2; s++) {
        Word* to = op.out.at(i, item, 2 * s + part) + row;
        for (int j = 0; j < kRow; j++) to[position(j)] = sums[s][j];
      }
    }
  });
}

}  // namespace fhe::cpu
