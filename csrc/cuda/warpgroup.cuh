// Hopper's wgmma: four warps multiply their own registers by one matrix in shared memory, while
// they go on with other work. Bulk copies feed it. Both are used only in code for sm_90a.
#pragma once

#include "cuda/ptx.cuh"

namespace fhe::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWarpgroups = true;

FHE_DEVICE Word shared_address(const void* at) { return Word(__cvta_generic_to_shared(at)); }

// Bulk copies count their bytes on a barrier in shared memory. Its phase ends when `threads` have
// said what they expect, and all of that has come.
FHE_DEVICE void init_bulk_barrier(Wide* barrier, int threads) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(threads)
               : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

FHE_DEVICE void expect_bulk(Wide* barrier, int words) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(4 * words)
      : "memory");
}

FHE_DEVICE void copy_bulk(Word* to, const Word* from, int words, Wide* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(4 * words), "r"(shared_address(barrier))
      : "memory");
}

FHE_DEVICE void await_bulk(Wide* barrier, Word phase) {
  asm volatile(
      "{ .reg .pred done;"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "@!done bra again; }" ::"r"(shared_address(barrier)),
      "r"(phase % 2)
      : "memory");
}

// A batch of products starts after the writes to its registers, and runs until it is awaited.
FHE_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FHE_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Batches>
FHE_DEVICE void await_products_but() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Batches) : "memory");
}

#define FHE_FOUR(j) "+r"(c[j][0]), "+r"(c[j][1]), "+r"(c[j][2]), "+r"(c[j][3])
#define FHE_SIXTEEN(j) FHE_FOUR(j), FHE_FOUR(j + 1), FHE_FOUR(j + 2), FHE_FOUR(j + 3)

// mma(c[j], a, b[64 j + lane], b[64 j + 32 + lane]) for each j.
FHE_DEVICE void warpgroup_mma(Word (&c)[16][4], const Word (&a)[4], const Word* b) {
  // In units of 16 bytes: the address, the step to the next four terms, and to the next j.
  const Wide matrix = shared_address(b) >> 4 | 8 << 16 | Wide(16) << 32;
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k32.s32.u8.u8 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
      "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, "
      "%38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "
      "%56, %57, %58, %59, %60, %61, %62, %63}, {%64, %65, %66, %67}, %68, 1; "
      : FHE_SIXTEEN(0), FHE_SIXTEEN(4), FHE_SIXTEEN(8), FHE_SIXTEEN(12)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(matrix));
}

// The same for four j and two steps, whose b are `stride` words apart. The sums start at 0.
// They are only outputs of the first step: when one set is an input of product after product, with
// no branch between them, CUDA 13.0's assembler drops work that the results need.
FHE_DEVICE void warpgroup_product(Word (&c)[4][4], const Word (&a)[2][4], const Word* b,
                                  int stride) {
  // In a cluster, an address has the block's rank above its low 18 bits.
  const Word first = (shared_address(b) & 0x3ffff) >> 4 | 8 << 16;
#define FHE_SET(j) "=r"(c[j][0]), "=r"(c[j][1]), "=r"(c[j][2]), "=r"(c[j][3])
#define FHE_STEP(step, ...)                                                                    \
  asm volatile(                                                                                \
      "wgmma.mma_async.sync.aligned.m64n32k32.s32.u8.u8 {%0, %1, %2, %3, %4, %5, %6, %7, %8, " \
      "%9, %10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19}, %20, " #step ";"               \
      : __VA_ARGS__                                                                            \
      : "r"(a[step][0]), "r"(a[step][1]), "r"(a[step][2]), "r"(a[step][3]),                    \
        "l"((first + step * stride / 4) | Wide(16) << 32))
  FHE_STEP(0, FHE_SET(0), FHE_SET(1), FHE_SET(2), FHE_SET(3));
  FHE_STEP(1, FHE_SIXTEEN(0));
#undef FHE_STEP
#undef FHE_SET
}

// Products see what this thread wrote to shared memory before this, once a barrier has followed.
FHE_DEVICE void publish_to_products() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

#undef FHE_SIXTEEN
#undef FHE_FOUR

#else
constexpr bool kHasWarpgroups = false;

FHE_DEVICE void publish_to_products() {}

// Named only in discarded branches.
FHE_DEVICE void init_bulk_barrier(Wide*, int) {}
FHE_DEVICE void expect_bulk(Wide*, int) {}
FHE_DEVICE void copy_bulk(Word*, const Word*, int, Wide*) {}
FHE_DEVICE void await_bulk(Wide*, Word) {}
FHE_DEVICE void begin_products() {}
FHE_DEVICE void commit_products() {}
template <int Batches>
FHE_DEVICE void await_products_but() {}
#endif

}  // namespace fhe::cuda
