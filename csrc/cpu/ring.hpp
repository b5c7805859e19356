// The kernel protocol on the CPU. backend/protocol.py says what each method computes.
#pragma once

#include <string>
#include <vector>

#include "common/gemm.hpp"
#include "common/plans.hpp"
#include "common/rotated_gemm.hpp"
#include "common/rotated_sums.hpp"
#include "cpu/routines.hpp"

namespace fhe::cpu {

// Those that this processor runs, fastest first.
std::vector<std::string> instruction_sets();

class Ring : public RingShape {
 public:
  struct Basis {
    std::vector<Limb> limbs;
  };
  struct Conversion {
    ConversionPlan plan;
  };

  Ring(int log_n, const std::vector<Word>& primes, const std::vector<Word>& roots, int threads,
       const std::string& instruction_set);

  Basis basis(const std::vector<LimbSpec>& specs) const { return {limbs(specs, true)}; }
  Conversion conversion(const std::vector<ConversionSpec>& specs) const {
    return {conversion_plan(specs, true)};
  }

  void run(const Basis* basis, const Operation& operation) const;
  void ntt(const Basis& basis, View out, View x) const;
  void intt(const Basis& basis, View out, View x, View scratch) const;
  void convert(const Conversion& conversion, View out, View x, int parts, View scratch) const;
  void divide(const Conversion& conversion, View out, View x, Word galois_inverse,
              View scratch) const;
  void inner_product(const Basis& basis, View out, View raised, View own, View key,
                     const Indices& digits, const Indices& parts, bool on_tensor_cores) const;

  void rotated_sums(const Basis& basis, const RotatedSums& op) const;
  void rotated_gemm(const Basis& basis, const RotatedGemm& op, int engine) const;
  void gemm(const Basis& basis, const Gemm& op, int engine, View scratch) const;

 private:
  struct Table {
    std::vector<Constant> nodes;
    std::vector<Sixteen> row_twist, last;

    Twiddles view() const { return {nodes.data(), row_twist.data(), last.data()}; }
  };

  Table table(const Modulus& q, Word root, bool forward) const;
  template <class Task>
  void for_each(int limbs, int items, int parts, Task task) const;
  View decompose(const ConversionPlan& plan, View x, int items, int parts, Scratch& scratch) const;
  void compose_target(Word* out, const ConversionPlan& plan, int target, View y, int item,
                      int part) const;

  int threads_;
  const Routines* routines_ = nullptr;
  std::vector<Table> forward_, inverse_;
};

}  // namespace fhe::cpu
