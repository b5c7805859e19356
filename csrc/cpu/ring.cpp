#include "cpu/ring.hpp"

#include <utility>

#include "common/roots.hpp"
#include "cpu/parallel.hpp"

namespace fhe::cpu {
namespace {

std::vector<const Routines*> available_routines() {
  std::vector<const Routines*> found;
#ifdef FHE_X86
  if (__builtin_cpu_supports("avx512f")) found.push_back(&avx512::kRoutines);
  if (__builtin_cpu_supports("avx2")) found.push_back(&avx2::kRoutines);
#endif
  found.push_back(&portable::kRoutines);
  return found;
}

template <class Value>
Sixteen sixteen(const Modulus& q, Value value) {
  Sixteen result;
  for (int i = 0; i < 16; i++) {
    const Constant c = q.constant(value(i));
    result.value[i] = c.value;
    result.quotient[i] = c.quotient;
  }
  return result;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Routines* routines : available_routines()) names.push_back(routines->name);
  return names;
}

Ring::Ring(int log_n, const std::vector<Word>& primes, const std::vector<Word>& roots, int threads,
           const std::string& instruction_set)
    : RingShape(log_n, primes), threads_(threads) {
  for (const Routines* routines : available_routines()) {
    if (routines->name == instruction_set) routines_ = routines;
  }
  require(routines_, "this processor lacks that instruction set");
  for (std::size_t i = 0; i < moduli.size(); i++) {
    forward_.push_back(table(moduli[i], roots.at(i), true));
    inverse_.push_back(table(moduli[i], roots.at(i), false));
  }
}

Ring::Table Ring::table(const Modulus& q, Word root, bool forward) const {
  const Roots roots(log_n, q, root, forward);
  const int rows = n / kRow;
  Table result;
  for (int node = 0; node < 16 * rows; node++)
    result.nodes.push_back(q.constant(roots.twiddle(node)));
  for (int node = rows; node < 2 * rows; node++) {
    result.row_twist.push_back(
        sixteen(q, [&](int column) { return roots.row_twist(node, column); }));
  }
  for (int i = 0; i < 16; i++) {
    result.last.push_back(sixteen(q, [&](int node) { return roots.stage_twiddle(node, i); }));
  }
  return result;
}

template <class Task>
void Ring::for_each(int limbs, int items, int parts, Task task) const {
  parallel_for(threads_, std::size_t(limbs) * items * parts, n, [&](std::size_t i) {
    task(int(i / parts % limbs), int(i / parts / limbs), int(i % parts));
  });
}

void Ring::run(const Basis* basis, const Operation& operation) const {
  const Extent extent = std::visit([](const auto& op) { return op.extent(); }, operation);
  for_each(extent.limbs, extent.items, 1, [&](int limb, int item, int) {
    routines_->run(operation, {basis ? basis->limbs.data() : nullptr, n, limb, item, 0});
  });
}

void Ring::ntt(const Basis& basis, View out, View x) const {
  for_each(out.limbs, out.items, out.parts, [&](int i, int item, int part) {
    const Limb& limb = basis.limbs[i];
    routines_->forward(out.at(i, item, part), x.at(i, item, part), n, limb.q,
                       forward_[limb.prime].view());
  });
}

void Ring::intt(const Basis& basis, View out, View x, View) const {
  for_each(out.limbs, out.items, out.parts, [&](int i, int item, int part) {
    const Limb& limb = basis.limbs[i];
    routines_->inverse(out.at(i, item, part), x.at(i, item, part), n, limb.q,
                       inverse_[limb.prime].view(), limb.factor);
  });
}

// The scaled coefficients y of every source, followed by the v of every job.
View Ring::decompose(const ConversionPlan& plan, View x, int items, int parts,
                     Scratch& scratch) const {
  const View y = scratch.take(plan.scratch_limbs(), items, parts);
  const int sources = int(plan.sources.size());
  for_each(sources, items, parts, [&](int i, int item, int part) {
    const Limb& source = plan.sources[i];
    routines_->inverse(y.at(i, item, part), x.at(source.limb, item, source.part + part), n,
                       source.q, inverse_[source.prime].view(), source.factor);
  });
  for_each(int(plan.jobs.size()), items, parts, [&](int j, int item, int part) {
    const Job& job = plan.jobs[j];
    const Word* terms[kMaxSources];
    for (int k = 0; k < job.sources; k++) terms[k] = y.at(job.first_source + k, item, part);
    routines_->overflow(y.at(sources + j, item, part), terms, &plan.sources[job.first_source],
                        job.sources, n);
  });
  return y;
}

void Ring::compose_target(Word* out, const ConversionPlan& plan, int target, View y, int item,
                          int part) const {
  int j = 0;
  while (target >= plan.jobs[j].first_target + plan.jobs[j].targets) j++;
  const Job& job = plan.jobs[j];
  const Limb& limb = plan.targets[target];
  const Word* terms[kMaxSources + 1];
  for (int k = 0; k < job.sources; k++) terms[k] = y.at(job.first_source + k, item, part);
  terms[job.sources] = y.at(int(plan.sources.size()) + j, item, part);
  const Word* row = &plan.matrix[job.first_entry + (target - job.first_target) * (job.sources + 1)];
  routines_->combine(out, terms, row, job.sources + 1, n, limb.q);
  routines_->forward(out, out, n, limb.q, forward_[limb.prime].view());
}

void Ring::convert(const Conversion& conversion, View out, View x, int parts, View space) const {
  const ConversionPlan& plan = conversion.plan;
  Scratch scratch(space, n);
  const View y = decompose(plan, x, out.items, parts, scratch);
  for_each(int(plan.targets.size()), out.items, parts, [&](int i, int item, int part) {
    const Limb& target = plan.targets[i];
    compose_target(out.at(target.limb, item, target.part + part), plan, i, y, item, part);
  });
}

void Ring::divide(const Conversion& conversion, View out, View x, Word galois_inverse,
                  View space) const {
  const ConversionPlan& plan = conversion.plan;
  Scratch scratch(space, n);
  const View y = decompose(plan, x, out.items, out.parts, scratch);
  const View unmoved = galois_inverse == 1 ? out : scratch.take(out.limbs, out.items, out.parts);
  std::vector<int> moved(galois_inverse == 1 ? 0 : n);
  for (int i = 0; i < int(moved.size()); i++) {
    moved[position(i)] = position(moved_index(i, galois_inverse, log_n));
  }
  for_each(out.limbs, out.items, out.parts, [&](int i, int item, int part) {
    const Limb& target = plan.targets[i];
    Word* result = unmoved.at(i, item, part);
    compose_target(result, plan, i, y, item, part);
    // A prime that the input lacks has the factor 0, so any limb will do.
    routines_->scaled_minus(result, x.at(std::max(target.origin, 0), item, part), target.factor, n,
                            target.q);
    Word* to = out.at(i, item, part);
    for (std::size_t k = 0; k < moved.size(); k++) to[moved[k]] = result[k];
  });
}

void Ring::inner_product(const Basis& basis, View out, View raised, View own, View key,
                         const Indices& digits, const Indices& parts, bool) const {
  for_each(out.limbs, out.items, out.parts, [&](int i, int item, int part) {
    const Limb& limb = basis.limbs[i];
    const Word *a[kMaxLimbs], *b[kMaxLimbs];
    for (int d = 0; d < digits.size; d++) {
      a[d] = d == limb.owner ? own.at(i, item, 0) : raised.at(i, item, d);
      b[d] = key.at(limb.key_limb, digits[d], parts[part]);
    }
    routines_->dot(out.at(i, item, part), a, b, digits.size, n, limb.q);
  });
}

// One row at a time, since a rotation takes rows to rows.
void Ring::rotated_sums(const Basis& basis, const RotatedSums& op) const {
  constexpr int kMost = RotatedSums::kRotations;
  std::vector<int> sources(std::size_t(op.count) * n);
  for_each(op.count, 1, 1, [&](int r, int, int) {
    for (int i = 0; i < n; i++) {
      sources[r * n + position(i)] = position(moved_index(i, op.rotations[r].galois, log_n));
    }
  });
  const std::vector<Word> ones(kRow, 1);
  for_each(op.out.limbs, op.out.items, 1, [&](int i, int item, int) {
    const Limb& limb = basis.limbs[i];
    alignas(64) Word rotated[kMost][2][kRow], spread[kMost][kRow], unmoved[kRow];
    const Word *a[kMaxLimbs + 1], *b[kMaxLimbs + 1];
    int terms = 0;
    const auto add = [&](const Word* x, const Word* y) { a[terms] = x, b[terms++] = y; };
    const auto sum = [&](Word* to) {
      routines_->dot(to, a, b, std::exchange(terms, 0), kRow, limb.q);
    };

    for (int row = 0; row < n; row += kRow) {
      for (int k = 0; k < 2 * op.count; k++) {
        const auto& [x, key, galois, factors] = op.rotations[k / 2];
        const int part = k % 2, *source = &sources[k / 2 * n + row], from = *source & -kRow;
        if (i < x.limbs && part < x.parts) add(x.at(i, item, part) + from, ones.data());
        for (int d = 0; key.data && d < op.digits.size; d++) {
          add((d == limb.owner ? op.own.at(i, item, 0) : op.raised.at(i, item, d)) + from,
              key.at(limb.key_limb, op.digits[d], part) + from);
        }
        sum(unmoved);
        for (int j = 0; j < kRow; j++) rotated[k / 2][part][j] = unmoved[source[j] - from];
      }
      for (int s = 0; s < op.out.parts / 2; s++) {
        const Word* factors[kMost] = {};
        for (int r = 0; r < op.count; r++) {
          if (op.rotations[r].factors[s] < 0) continue;
          const Word* plain = op.plain.at(i, op.rotations[r].factors[s], 0);
          for (int j = 0; op.log_run && j < kRow; j++) {
            spread[r][position(j)] = plain[(row + j) >> op.log_run];
          }
          factors[r] = !op.plain.data ? ones.data() : op.log_run ? spread[r] : plain + row;
        }
        for (int part = 2 * s; part < 2 * s + 2; part++) {
          if (op.plus.data) add(op.plus.at(i, item, part) + row, ones.data());
          for (int r = 0; r < op.count; r++) {
            if (factors[r]) add(rotated[r][part % 2], factors[r]);
          }
          sum(op.out.at(i, item, part) + row);
        }
      }
    }
  });
}

}  // namespace fhe::cpu
