// Words sent between the shared memories of a thread-block cluster. tests/emulator has a stand-in.
#pragma once

#include "cuda/ptx.cuh"

namespace fhe::cuda {

// One exchange, in which every thread calls `open`, `await_open`, `send` and `receive` in turn.
// Cards before Hopper have no clusters, and never launch the kernels that use this.
class Mailbox {
 public:
  static constexpr int kWords = 4;

  // `space` is kWords of shared memory.
  FHE_DEVICE explicit Mailbox(Word* space) : barrier_(address(space)) {}

#if __CUDA_ARCH__ >= 900
  static constexpr bool kExists = true;

  // Says that this block has no more use for the memory in which `words` will arrive.
  FHE_DEVICE void open(int words) const {
    if (threadIdx.x == 0) {
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], 1;"
          "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
          "fence.mbarrier_init.release.cluster;" ::"r"(barrier_),
          "r"(4 * words)
          : "memory");
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  }

  FHE_DEVICE void await_open() const { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

  // To the place in block `rank` that `to` has in this one.
  template <int Width>
  FHE_DEVICE void send(int rank, Word* base, int offset, const Word (&x)[Width]) const {
    const Word at = in_block(rank, address(base)) + 4 * offset;
    const Word barrier = in_block(rank, barrier_);
#define FHE_SEND "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"
    if constexpr (Width == 1) {
      asm volatile(FHE_SEND ".b32 [%0], %2, [%1];" ::"r"(at), "r"(barrier), "r"(x[0]));
    } else if constexpr (Width == 2) {
      asm volatile(FHE_SEND ".v2.b32 [%0], {%2, %3}, [%1];" ::"r"(at), "r"(barrier), "r"(x[0]),
                   "r"(x[1]));
    } else {
      asm volatile(FHE_SEND ".v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(at), "r"(barrier),
                   "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]));
    }
#undef FHE_SEND
  }

  // Other blocks stored the words, so the wait acquires at the cluster's scope. Confined to shared
  // memory, that leaves the twiddles in L1.
  FHE_DEVICE void receive() const {
#define FHE_WAIT(order)                                       \
  "{ .reg .pred done; again: mbarrier.try_wait.parity." order \
  ".cluster.shared::cta.b64 done, [%0], 0; @!done bra again; }"
#if CUDART_VERSION >= 12080
    asm volatile(
        FHE_WAIT("relaxed") "fence.acquire.sync_restrict::shared::cluster.cluster;" ::"r"(barrier_)
        : "memory");
#else
    asm volatile(FHE_WAIT("acquire")::"r"(barrier_) : "memory");
#endif
#undef FHE_WAIT
  }
#else
  static constexpr bool kExists = false;

  FHE_DEVICE void open(int) const { __trap(); }
  FHE_DEVICE void await_open() const {}
  template <int Width>
  FHE_DEVICE void send(int, Word*, int, const Word (&)[Width]) const {}
  FHE_DEVICE void receive() const {}
#endif

 private:
  static FHE_DEVICE Word address(const Word* shared) { return __cvta_generic_to_shared(shared); }
  static FHE_DEVICE Word in_block(int rank, Word local) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(local) : "r"(rank));
    return local;
  }

  Word barrier_;
};

}  // namespace fhe::cuda
