// The skeleton of a transform that crosses global memory once, in one block or a cluster of them.
//
// The top layers split a limb into slabs of 16 rows, and each slab is sent to the block that
// finishes it in three radix-16 stages: one down its columns, and two along each row. Four warps
// take a slab, and each of them four of its rows. The inverse gathers a share of every slab.
#pragma once

#include "cuda/cluster.cuh"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/vectors.cuh"

namespace fhe::cuda {

constexpr int kSlabThreads = kSlab / 32;

// A slab in shared memory, with padding after each 64 columns and after each warp's rows. Each
// engine has the padding that keeps its exchanges free of bank conflicts.
template <int RowStride, int ColumnPad, int WarpPad>
struct Padding {
  static constexpr int kRowStride = RowStride, kWarpPad = WarpPad;
  static constexpr int kSlabStride = 16 * RowStride + 4 * WarpPad;

  // The offsets of places with no bits in common add up, so those of steps become immediates.
  static FHE_DEVICE int offset(int row, int column) {
    return row * RowStride + row / 4 * WarpPad + column + column / 64 * ColumnPad;
  }
};

// After its slabs a block has `Spare` words for each of them, and `More` besides.
template <int LogN, class Layout, int Spare = 0, int More = 0>
struct Slabs : Layout {
  static constexpr int kLogN = LogN, kMore = More, kSlabs = 1 << (LogN - kLogSlab);
  // Four slabs a block spare 2^14 its cluster, and keep that of 2^17 to the portable eight blocks.
  static constexpr int kWanted = LogN == 17 || LogN == 14 ? 4 : 2;
  static constexpr int kOwnSlabs = kSlabs < kWanted ? kSlabs : kWanted;
  static constexpr int kBlocks = kSlabs / kOwnSlabs, kThreads = kOwnSlabs * kSlabThreads;
  static constexpr int kShare = kSlab / kBlocks;  // of each slab, in a block's top layers
  static constexpr int kResident = 1024 / kThreads;
  static constexpr int kSharedWords =
      kOwnSlabs * (Layout::kSlabStride + Spare) + More + Mailbox::kWords;

  static bool fit(const Device& device, bool several_blocks) {
    return (kBlocks == 1 || (several_blocks && device.has_clusters)) &&
           std::size_t(kSharedWords) <= device.max_shared_words;
  }
  static Grid grid(const View& out) {
    return {std::size_t(out.items) * kBlocks, out.parts, out.limbs, kBlocks, kResident};
  }

  static FHE_DEVICE int rank() { return blockIdx.x % kBlocks; }
  static FHE_DEVICE int slab() { return rank() * kOwnSlabs + threadIdx.x / kSlabThreads; }
  static FHE_DEVICE Word* spare() { return shared_memory() + kOwnSlabs * Layout::kSlabStride; }

  // Where the inverse keeps word `place` of the block's share of `slab`. The padding sets apart
  // the four slabs, or else the four rows, that the lanes of a fragment take at once.
  static FHE_DEVICE int gathered(int slab, int place) {
    constexpr int kPeriod = kSlabs >= 16 ? kSlabs / 4 * kShare : 4 * kRow;
    return slab * kShare + place + (slab * kShare + place) / kPeriod * Layout::kWarpPad;
  }

  // This block's limb of `out`, and of x.
  struct Limbs {
    Word* out;
    const Word* in;
  };
  template <bool Forward>
  static FHE_DEVICE Limbs limbs(const NttArguments& args) {
    const int item = blockIdx.x / kBlocks, part = blockIdx.y;
    const Limb& limb = args.basis[blockIdx.z];
    const Word* in = args.x.at(limb.limb, item, limb.part + part);
    return {Forward ? args.out.at(limb.limb, item, limb.part + part)
                    : args.out.at(blockIdx.z, item, part),
            in};
  }

  // The one exchange between blocks, with the steps of a Mailbox.
  static FHE_DEVICE void open() {
    if constexpr (kBlocks > 1) mailbox().open(kOwnSlabs * kSlab);
  }
  static FHE_DEVICE void await_open() {
    if constexpr (kBlocks > 1) mailbox().await_open();
  }
  template <int Width>
  static FHE_DEVICE void send(int rank, Word* base, int offset, const Run<Width>& run) {
    if constexpr (kBlocks > 1) {
      mailbox().send(rank, base, offset, run.at);
    } else {
      store(base + offset, run);
    }
  }
  static FHE_DEVICE void receive() {
    if constexpr (kBlocks > 1) {
      mailbox().receive();
    } else {
      __syncthreads();
    }
  }

 private:
  static FHE_DEVICE Mailbox mailbox() {
    return Mailbox(shared_memory() + kSharedWords - Mailbox::kWords);
  }
};

// Calls f(std::integral_constant<int, log_n>).
template <int LogN = kLogSlab, class F>
auto with_log_n(int log_n, F f) {
  if constexpr (LogN < 17) {
    if (log_n > LogN) return with_log_n<LogN + 1>(log_n, f);
  }
  return f(std::integral_constant<int, LogN>());
}

}  // namespace fhe::cuda
