// One launcher for each kernel, with the kernel's arguments.
//
// "Half-done" below means between the passes of a transform; see column_pass.cuh.
#pragma once

#include "common/gemm.hpp"
#include "common/operations.hpp"
#include "common/rotated_gemm.hpp"
#include "common/rotated_sums.hpp"
#include "cuda/device.hpp"
#include "cuda/tables.hpp"

namespace fhe::cuda {

struct Tuning {
  NttEngine rows, columns;
  ProductEngine conversion;
  int tensor_warps;
  int wide_below;  // a conversion of fewer blocks than this, per multiprocessor, gets 16 warps
  bool clusters;
  int whole_from;  // a conversion of this many words or more has whole transforms around it
};

struct LimbList {
  const Limb* limbs;
  int size;
};

void launch_operation(Device&, const Limb* basis, int log_n, const Operation&);

// Whole transforms, or only their column passes, with coefficients in their natural order.
struct NttArguments {
  Tables tables;
  const Limb* basis;
  View out, x;
};
bool fits_a_cluster(const Device&, int log_n, bool several_blocks);
// `out` gives the extent. The basis says which limbs of x are read; forward, the same ones of `out`
// are written, which may be x.
void launch_cluster_ntt(Device&, bool forward, const NttArguments&);
// The same for the INT8 and fused engines, only on cards that have clusters.
struct TensorNttArguments {
  NttArguments ntt;
  const SlabTables* slabs;
};
bool tensor_ntt_fits(const Device&, NttEngine, int log_n, bool several_blocks);
void launch_tensor_ntt(Device&, NttEngine, bool forward, const TensorNttArguments&);
bool fp64_ntt_fits(const Device&, int log_n);
void launch_fp64_ntt(Device&, bool forward, const NttArguments&);
void launch_ntt_columns(Device&, NttEngine, bool forward, const NttArguments&);

// Half-done `out`, limb i, from the values of x (times y, and over 2^32) that sources[i] names.
struct InverseRowsArguments {
  Tables tables;
  LimbList sources;
  View out, x, y;
};
void launch_inverse_rows(Device&, NttEngine, const InverseRowsArguments&);

// Finishes, in place, the half-done limbs of x that the targets name.
struct ForwardRowsArguments {
  Tables tables;
  LimbList targets;
  View x;
  int parts;
};
void launch_forward_rows(Device&, NttEngine, const ForwardRowsArguments&);

// The end of ModDown or a rescale: x * factor - lowered, for half-done `lowered`. Then X -> X^g,
// where `galois_inverse` is g^-1 mod 2N.
struct DivideRowsArguments {
  Tables tables;
  LimbList targets;
  View out, x, lowered;
  Word galois_inverse;
};
void launch_divide_rows(Device&, NttEngine, const DivideRowsArguments&);

// Sources, limb i of x for source i, to targets. Both are half-done, or else coefficients.
struct ConvertArguments {
  Tables tables;
  const Job* jobs;
  const Limb *sources, *targets;
  const Quad* matrices;
  View out, x;
  bool half_done, montgomery_input;
};
void launch_convert_columns(Device&, const Tuning&, int jobs, int most_sources,
                            const ConvertArguments&);
// The same for half-done limbs, butterflies and INT8, with the jobs and matrices of strip_groups.
// With `leave_room`, the next kernel's blocks can work beside its own.
bool fits_convert_strips(const Device&, int log_n, int most_sources);
void launch_convert_strips(Device&, int most_targets, int jobs, int most_sources, bool leave_room,
                           const ConvertArguments&);

// The key product of half-done `raised`, plus the unswitched parts of a, or of a times b. Without
// `lowered` it is left half-done and over 2^32; with it, it is divided as in DivideRowsArguments,
// and must be the second launch after the other form. Half-done inputs are destroyed.
struct SwitchRowsArguments {
  Tables tables;
  LimbList limbs;
  View out, a, b, raised, key, lowered;
  Word galois_inverse;
  Indices digits;
};
void launch_switch_rows(Device&, NttEngine, const SwitchRowsArguments&);

// The key product of `rows`, whose a is the switched part alone, plus part 0 of x; through
// X -> X^g, and then added to `plus`.
struct ExtendedRowsArguments {
  SwitchRowsArguments rows;
  View x, plus;
};
void launch_extended_rows(Device&, NttEngine, const ExtendedRowsArguments&);

struct InnerProductArguments {
  const Limb* basis;
  int log_n;
  View out, raised, own, key;
  Indices digits, parts;
};
void launch_inner_product(Device&, ProductEngine, const InnerProductArguments&);

// The same between row passes: from half-done `raised`, which is destroyed, to half-done `out`,
// over 2^32.
struct ProductRowsArguments {
  Tables tables;
  const Limb* basis;
  View out, raised, key;
  Indices digits, parts;
  bool on_tensor_cores;
};
// Whether it fits, and is faster than its three steps.
bool prefers_product_rows(const Device&, int log_n, int items, int digits, int parts);
void launch_product_rows(Device&, const ProductRowsArguments&);

// KLSS's conversion of the sums x back from `width` auxiliary primes, and ModDown's conversion from
// the `removed` primes. backend/protocol.py describes the jobs. `addends`, over 2^32, are added to
// the first removed primes. All are half-done. The engine is one of the tensor cores'.
struct RecoverArguments : ConvertArguments {
  int job_count, width;
  LimbList removed;
  View addends;
};
bool fits_recover_columns(const Device&, int width, int removed);
void launch_recover_columns(Device&, ProductEngine, const RecoverArguments&);

// SwitchRowsArguments with no key product: only the unswitched parts of a, or of a times b.
struct UnswitchedRowsArguments {
  Tables tables;
  LimbList limbs;
  View out, a, b, lowered;
  Word galois_inverse;
};
void launch_unswitched_rows(Device&, const UnswitchedRowsArguments&);

struct RotatedSumsArguments {
  const Limb* basis;
  int log_n;
  RotatedSums op;
};
void launch_rotated_sums(Device&, const RotatedSumsArguments&);

struct RotatedGemmArguments {
  const Limb* basis;
  int log_n;
  RotatedGemm op;
};
void launch_rotated_gemm(Device&, ProductEngine, const RotatedGemmArguments&);

// Tensor cores first lay the matrix out in `fragments`.
struct GemmArguments {
  const Limb* basis;
  int log_n;
  Gemm op;
  View fragments;
};
void launch_gemm(Device&, ProductEngine, const GemmArguments&);

}  // namespace fhe::cuda
