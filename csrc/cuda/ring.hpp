// The kernel protocol on a GPU. backend/protocol.py says what each method computes.
#pragma once

#include <functional>
#include <memory>

#include "cuda/kernels.hpp"

namespace fhe::cuda {

// Copies bytes into device memory, which lives as long as the pointer.
using Upload = std::function<std::shared_ptr<const void>(const void*, std::size_t)>;

class Ring : public RingShape {
 public:
  template <class T>
  struct Buffer {
    std::shared_ptr<const T> data;
    int size;
  };
  struct Basis {
    std::vector<Limb> limbs;
    Buffer<Limb> on_device;
  };
  struct Conversion {
    ConversionPlan plan;
    Buffer<Limb> sources, targets;
    Buffer<Job> jobs;
    Buffer<Quad> matrices;
    Buffer<Job> strip_jobs{};  // both only where convert_strips runs
    Buffer<Quad> strip_groups{};
  };

  Ring(int log_n, const std::vector<Word>& primes, const std::vector<Word>& roots, int device,
       Tuning tuning, Upload upload);

  Basis basis(const std::vector<LimbSpec>& specs) const;
  Conversion conversion(const std::vector<ConversionSpec>& specs) const;

  void run(const Basis* basis, const Operation& operation);
  void ntt(const Basis& basis, View out, View x);
  void intt(const Basis& basis, View out, View x, View scratch);
  void convert(const Conversion& conversion, View out, View x, int parts, View scratch);
  void divide(const Conversion& conversion, View out, View x, Word galois_inverse, View scratch);
  void inner_product(const Basis& basis, View out, View raised, View own, View key,
                     const Indices& digits, const Indices& parts, bool on_tensor_cores);
  void rotated_sums(const Basis& basis, const RotatedSums& sums);
  void rotated_gemm(const Basis& basis, const RotatedGemm& op, int engine);
  void gemm(const Basis& basis, const Gemm& op, int engine, View scratch);
  void switch_key(const Conversion& up, const Conversion& down, View out, View a, View b, View key,
                  const Indices& digits, Word galois_inverse, View scratch);
  bool fuses_klss(int width, int removed) const;
  void switch_key_klss(const Conversion& up, const Basis& basis, const Conversion& recovery,
                       const Conversion& down, View out, View a, View b, View key,
                       const Indices& digits, const Indices& parts, Word galois_inverse,
                       bool on_tensor_cores, View scratch);
  void rotate_extended(const Conversion& up, const Basis& basis, View out, View x, View own,
                       View plus, View key, const Indices& digits, Word galois_inverse,
                       View scratch);

  Device device;

 private:
  enum class Form { Coefficients, HalfDone, HalfDoneMontgomery };

  template <class T>
  Buffer<T> upload(const std::vector<T>& values) const;
  bool uses_clusters() const;
  void cluster_ntt(bool forward, const NttArguments& args);
  View inverse_rows(const Buffer<Limb>& sources, View x, View y, int items, int parts,
                    Scratch& scratch);
  void convert_columns(const Conversion& conversion, View out, View x, Form form,
                       bool leave_room = false);

  Tuning tuning_;
  Upload upload_;
  Buffer<PrimeTables> prime_tables_;
  Buffer<RowTables> row_tables_;
  Buffer<SlabTables> slab_tables_{};  // only for the INT8 and fused engines
  std::vector<StageTwiddles<2>> first_stages_;
  Tables tables_;
};

}  // namespace fhe::cuda
