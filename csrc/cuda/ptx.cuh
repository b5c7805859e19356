// Everything that is an instruction rather than an algorithm. tests/emulator has a stand-in.
#pragma once

#include <cuda_runtime.h>

#include "common/modular.hpp"

#define FHE_DEVICE __device__ __forceinline__

namespace fhe::cuda {

#if __CUDA_ARCH__ >= 900
constexpr bool kHopperCode = true;
#else
constexpr bool kHopperCode = false;
#endif

FHE_DEVICE Word* shared_memory() {
  extern __shared__ __align__(16) Word words[];
  return words;
}

FHE_DEVICE Word from_lane(Word x, int lane) { return __shfl_sync(~0u, x, lane); }

// a * b + c, which the compiler will not take apart.
FHE_DEVICE Word multiply_add(Word a, Word b, Word c) {
  asm("mad.lo.u32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

// Byte i of the result is the byte of b:a that hexadecimal digit i of `picks` names.
FHE_DEVICE Word pick_bytes(Word a, Word b, Word picks) { return __byte_perm(a, b, picks); }

// The shuffle tells the compiler that every lane agrees, so that it can use uniform registers.
FHE_DEVICE int warp_index() { return int(from_lane(threadIdx.x >> 5, 0)); }

// The next kernel may be scheduled once every block of this one has said so.
FHE_DEVICE void admit_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Until then a kernel writes nothing, and reads only what is known to be finished.
FHE_DEVICE void await_previous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts a copy of 16 bytes from global to shared memory, which await_copies finishes. Data on its
// last use is the first to leave L2. Turing copies at once, through registers.
FHE_DEVICE void copy_quad_async(Word* to, const Word* from, [[maybe_unused]] bool last_use) {
#if __CUDA_ARCH__ >= 800
  Wide first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(
                   Word(__cvta_generic_to_shared(to))),
               "l"(from), "l"(last_use ? first : normal)
               : "memory");
#else
  *reinterpret_cast<uint4*>(to) = __ldcg(reinterpret_cast<const uint4*>(from));
#endif
}

// The same with no hint to L2. CUDA 13.0 assembles a hinted copy into an illegal instruction if it
// chooses to keep part of `to` in a uniform register.
FHE_DEVICE void copy_quad_async(Word* to, const Word* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(Word(__cvta_generic_to_shared(to))),
      "l"(from)
      : "memory");
#else
  copy_quad_async(to, from, false);
#endif
}

// Past L1, which may hold an older version until await_previous. It is the first to leave L2.
FHE_DEVICE uint4 load_fresh(const uint4* from) {
#if __CUDA_ARCH__ >= 800
  Wide first;
  uint4 x;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm volatile("ld.global.cg.L2::cache_hint.v4.b32 {%0,%1,%2,%3}, [%4], %5;"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "l"(from), "l"(first));
  return x;
#else
  return __ldcg(from);
#endif
}

FHE_DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Closes a batch of this thread's copies, so that it can wait for all but the latest few batches.
FHE_DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int Batches>
FHE_DEVICE void await_copies_but() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Batches) : "memory");
#endif
}

// Keeps the compiler from moving the making of x, or a use of it, across this point.
FHE_DEVICE void pin(Word& x) { asm volatile("" : "+r"(x)::"memory"); }

// The assembler does not see `pin`, but it keeps arithmetic on its side of this signal to
// profilers. That saves registers; no result depends on it.
FHE_DEVICE void keep_order() { asm volatile("pmevent 0;" ::: "memory"); }

FHE_DEVICE int count_bits(Word x) { return __popc(x); }

// Starts to bring what is at this address into L2.
FHE_DEVICE void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// Forgets the 32 words of a cache line, so that L2 need not write them back.
FHE_DEVICE void discard_line([[maybe_unused]] const Word* line) {
#if __CUDA_ARCH__ >= 800
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
#endif
}

// Both products are c += a b with a 16 x 8 and b 8 x 8, counting four bytes as one entry. Lane
// 4g + t holds a[g][t], a[g + 8][t], a[g][t + 4], a[g + 8][t + 4]; b[t][g], b[t + 4][g]; and
// c[g][2t], c[g][2t + 1], c[g + 8][2t], c[g + 8][2t + 1].
FHE_DEVICE void mma(Word (&c)[4], const Word (&a)[4], Word b0, Word b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  FHE_UNROLL
  for (int i = 0; i < 4; i++) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.u8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1])
        : "r"(a[i]), "r"(i < 2 ? b0 : b1));
  }
#endif
}

// Only where Device::has_fp64_mma.
FHE_DEVICE void mma(double (&c)[4], const double (&a)[4], double b0, double b1) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b0), "d"(b1));
#elif __CUDA_ARCH__ >= 800
  FHE_UNROLL
  for (int i = 0; i < 4; i++) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(c[i % 2 * 2]), "+d"(c[i % 2 * 2 + 1])
        : "d"(a[i]), "d"(i < 2 ? b0 : b1));
  }
#else
  __trap();
#endif
}

}  // namespace fhe::cuda
