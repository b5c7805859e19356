// The operands of `rotated_gemm`, which backend/protocol.py describes.
#pragma once

#include "common/plans.hpp"

namespace fhe {

// key, Galois element
using BabyStepSpec = std::pair<View, Word>;

// It must fit the 4 KB of a kernel's arguments, so keys and factors take a short form.
struct RotatedGemm {
  static constexpr int kRotations = 128, kSums = 16, kLeastLogRun = 4;

  struct Rotation {
    const Word* key = nullptr;
    Word limb_stride = 0;
    Word galois = 1, galois_inverse = 1;  // mod 2N
  };
  // Bit r says that the sum has a factor for rotation r. They follow one another from `first`.
  struct Factors {
    int first;
    std::uint8_t present[kRotations / 8];
  };

  View out, plus, x, raised, plain;
  Indices digits;
  int log_run, count;
  Rotation rotations[kRotations];
  Factors factors[kSums] = {};

  RotatedGemm(View out, View plus, View x, View raised, const Indices& digits,
              const std::vector<BabyStepSpec>& steps, const std::vector<std::vector<int>>& picks,
              View plain, int log_run, int n)
      : out(out),
        plus(plus),
        x(x),
        raised(raised),
        plain(plain),
        digits(digits),
        log_run(log_run),
        count(int(steps.size())) {
    require(count > 0 && count <= kRotations && picks.size() <= kSums &&
                2 * int(picks.size()) == out.parts,
            "too many rotations or sums");
    require(log_run >= kLeastLogRun, "the runs are too short for a GEMM");
    require(x.parts == 2 && raised.data && plain.data && digits.size, "an operand is missing");
    for (int r = 0; r < count; r++) {
      const auto& [key, galois] = steps[r];
      require(galois % 4 == 1, "not a rotation");
      Word galois_inverse = 1;
      for (int i = 0; i < 5; i++) galois_inverse *= 2 - galois * galois_inverse;
      require(!key.data || (key.part_stride == n && (key.items == 1 || key.item_stride == 2 * n)),
              "the digits of a key must be contiguous");
      rotations[r] = {key.data, Word(key.limb_stride), galois, galois_inverse % (2 * n)};
    }
    for (std::size_t s = 0; s < picks.size(); s++) {
      for (int r = 0, taken = 0; r < count; r++) {
        const int pick = picks[s].at(r);
        if (pick < 0) continue;
        if (!taken) factors[s].first = pick;
        require(pick == factors[s].first + taken++ && pick < plain.items,
                "the factors of a sum must follow one another");
        factors[s].present[r / 8] |= 1 << r % 8;
      }
    }
  }
};

}  // namespace fhe
