// Plans as Python describes them, with the constants that both back ends derive.
#pragma once

#include <stdexcept>
#include <tuple>
#include <vector>

#include "common/view.hpp"

namespace fhe {

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// prime, limb, part, factor, origin, owner, key_limb
using LimbSpec = std::tuple<int, int, int, Word, int, int, int>;
// sources, targets, and a matrix of targets x (sources + 1) whose last column multiplies v
using ConversionSpec = std::tuple<std::vector<LimbSpec>, std::vector<LimbSpec>, std::vector<Word>>;

// One of the conversions that run in the same launch.
struct Job {
  int first_source, sources, first_target, targets, first_entry;
};

struct ConversionPlan {
  std::vector<Limb> sources, targets;
  std::vector<Job> jobs;
  std::vector<Word> matrix;

  // Limbs of scratch space for each polynomial converted.
  int scratch_limbs() const { return int(sources.size() + jobs.size()); }

  int most_sources() const {
    int most = 0;
    for (const Job& job : jobs) most = job.sources > most ? job.sources : most;
    return most;
  }
};

// The degree and the primes that a context works with.
class RingShape {
 public:
  RingShape(int log_n, const std::vector<Word>& primes) : log_n(log_n), n(1 << log_n) {
    require(log_n >= 12 && log_n <= 17, "the ring degree must be from 2^12 to 2^17");
    for (Word q : primes) {
      require(q > 1 << 19 && q < 1 << 30 && q % (1 << 16) == 1, "unsupported prime");
      moduli.push_back(Modulus::of(q));
    }
  }

  // With `normalise`, the factors also divide by the N that an inverse transform leaves.
  std::vector<Limb> limbs(const std::vector<LimbSpec>& specs, bool normalise) const {
    std::vector<Limb> result;
    for (const auto& [prime, limb, part, factor, origin, owner, key_limb] : specs) {
      const Modulus& q = moduli.at(prime);
      const Constant scaled = q.constant(Wide(factor) * (normalise ? q.invert(n) : 1));
      result.push_back({q, scaled, q.constant(Wide(scaled.value) << 32), prime, limb, part, origin,
                        owner, key_limb, Word((Wide(1) << (32 + kFractionBits)) / q.value)});
    }
    return result;
  }

  ConversionPlan conversion_plan(const std::vector<ConversionSpec>& specs, bool normalise) const {
    ConversionPlan plan;
    for (const auto& [sources, targets, matrix] : specs) {
      require(sources.size() <= kMaxSources, "too many primes in one base conversion");
      require(matrix.size() == targets.size() * (sources.size() + 1), "wrong matrix size");
      plan.jobs.push_back({int(plan.sources.size()), int(sources.size()), int(plan.targets.size()),
                           int(targets.size()), int(plan.matrix.size())});
      for (const Limb& limb : limbs(sources, normalise)) plan.sources.push_back(limb);
      for (const Limb& limb : limbs(targets, false)) plan.targets.push_back(limb);
      plan.matrix.insert(plan.matrix.end(), matrix.begin(), matrix.end());
    }
    return plan;
  }

  const int log_n, n;
  std::vector<Modulus> moduli;
};

// Hands out dense views of the scratch space that the caller gave.
class Scratch {
 public:
  Scratch(const View& space, int n)
      : next_(space.data), left_(std::size_t(space.limbs) * space.items * space.parts), n_(n) {}

  View take(int limbs, int items, int parts) {
    const std::size_t count = std::size_t(limbs) * items * parts;
    require(count <= left_, "the scratch space is too small");
    const View view{next_, limbs, items, parts, n_ * parts * items, n_ * parts, n_};
    next_ += count * n_;
    left_ -= count;
    return view;
  }

 private:
  Word* next_;
  std::size_t left_;
  std::ptrdiff_t n_;
};

}  // namespace fhe
