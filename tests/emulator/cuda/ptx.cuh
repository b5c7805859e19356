// Stands in for csrc/cuda/ptx.cuh, so that a host compiler builds the kernels.
#pragma once

#include <algorithm>

#include "common/modular.hpp"

#define FHE_DEVICE inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct Index {
  unsigned x, y, z;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
void __syncwarp();
inline void __trap() { __builtin_trap(); }
using std::max;
using std::min;

template <class T>
T __ldg(const T* from) {
  return *from;
}
template <class T>
T __ldcs(const T* from) {
  return *from;
}

namespace fhe::cuda {

constexpr bool kHopperCode = true;
Word* shared_memory();
Word from_lane(Word x, int lane);
inline Word multiply_add(Word a, Word b, Word c) { return a * b + c; }
inline Word pick_bytes(Word a, Word b, Word picks) {
  Word result = 0;
  for (int i = 0; i < 4; i++)
    result |= ((Wide(b) << 32 | a) >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
inline int warp_index() { return threadIdx.x >> 5; }
inline void await_previous() {}
inline void admit_next() {}
void copy_quad_async(Word* to, const Word* from, bool last_use = false);
inline uint4 load_fresh(const uint4* from) { return *from; }
void await_copies();
void commit_copies();
void await_copies_but(int batches);
template <int Batches>
void await_copies_but() {
  await_copies_but(Batches);
}
inline void pin(Word&) {}
inline void keep_order() {}
inline int count_bits(Word x) { return __builtin_popcount(x); }
inline void prefetch(const void*) {}
void discard_line(const Word* line);
void mma(Word (&c)[4], const Word (&a)[4], Word b0, Word b1);
void mma(double (&c)[4], const double (&a)[4], double b0, double b1);

}  // namespace fhe::cuda
