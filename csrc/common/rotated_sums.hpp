// The operands of `rotated_sums`, which backend/protocol.py describes.
#pragma once

#include <algorithm>

#include "common/plans.hpp"

namespace fhe {

// x, key, Galois element, factors
using RotationSpec = std::tuple<View, View, Word, std::vector<int>>;

struct RotatedSums {
  static constexpr int kRotations = 16, kSums = 4;

  struct Rotation {
    View x, key;
    Word galois;
    int factors[kSums];
  };

  View out, plus, raised, own, plain;
  Indices digits;
  int log_run, count;
  Rotation rotations[kRotations] = {};

  RotatedSums(View out, View plus, View raised, View own, const Indices& digits,
              const std::vector<RotationSpec>& specs, View plain, int log_run)
      : out(out),
        plus(plus),
        raised(raised),
        own(own),
        plain(plain),
        digits(digits),
        log_run(log_run),
        count(int(specs.size())) {
    require(count <= kRotations && out.parts <= 2 * kSums, "too many rotations or sums");
    require(log_run != 1, "a run of two words cannot be compressed");
    for (int r = 0; r < count; r++) {
      const auto& [x, key, galois, factors] = specs[r];
      require(galois % 4 == 1 && 2 * int(factors.size()) == out.parts,
              "not a rotation for each sum");
      require(!key.data || x.parts <= 1, "a key's product is added to part 0 alone");
      rotations[r] = {x, key, galois, {}};
      std::copy(factors.begin(), factors.end(), rotations[r].factors);
    }
  }
};

}  // namespace fhe
