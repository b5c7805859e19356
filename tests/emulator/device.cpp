// Runs CUDA kernels on one x86-64 core, a coroutine to a thread, to test their logic with no GPU.
//
// A warp runs as far as it can before the next one starts, and blocks take their warps and lanes in
// alternating orders, so a missing barrier tends to give wrong words. Shared memory starts as junk.
#include "cuda/device.hpp"

#include <array>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "cuda/ptx.cuh"

Index threadIdx, blockIdx, blockDim, gridDim;

// Saves the registers that a callee must keep, and continues on another stack.
extern "C" void switch_stack(void** from, void* to);
asm(".text\n"
    "switch_stack:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");

namespace {

using fhe::Word;

enum class State { AtWarpBarrier, AtBlockBarrier, AtClusterBarrier, Done };

struct Thread {
  std::vector<void*> stack = std::vector<void*>(8192);
  void* top;
  State state;
  std::vector<std::pair<Word*, const Word*>> copies;
};

struct Block {
  std::vector<Thread> threads;
  std::vector<uint4> shared;
  Index index;
};

constexpr int kGuardWords = 1024;
constexpr Word kJunk = 0xdeadbeef;
std::mutex one_launch;
std::vector<Block> cluster(8);
Block* block;
const std::function<void()>* body;
void* scheduler;
bool used_fp64_mma;

void pause_as(State state) {
  Thread& thread = block->threads[threadIdx.x];
  thread.state = state;
  switch_stack(&thread.top, scheduler);
}

void thread_main() {
  (*body)();
  pause_as(State::Done);
}

// Runs until every lane has left or waits for more than its warp.
State run_warp(int warp, int flip) {
  Thread* lanes = &block->threads[32 * warp];
  do {
    for (int lane = 0; lane < 32; lane++) {
      threadIdx.x = 32 * warp + (lane ^ (flip & 31));
      switch_stack(&scheduler, block->threads[threadIdx.x].top);
    }
    for (int lane = 1; lane < 32; lane++) {
      if (lanes[lane].state != lanes[0].state)
        throw fhe::cuda::Error("the lanes of a warp diverged");
    }
  } while (lanes[0].state == State::AtWarpBarrier);
  return lanes[0].state;
}

// Runs `count` members in turn, for as long as they all stop at `barrier`.
template <class Run>
State run_together(int count, int flip, State barrier, Run run) {
  for (;;) {
    const State state = run(flip & (count - 1));
    for (int i = 1; i < count; i++) {
      if (run(i ^ (flip & (count - 1))) != state) throw fhe::cuda::Error("a barrier was missed");
    }
    if (state != barrier) return state;
  }
}

void prepare(Block& block, Index index, std::size_t shared_words) {
  block.index = index;
  block.shared.assign((shared_words + kGuardWords) / 4, {kJunk, kJunk, kJunk, kJunk});
  block.threads.resize(std::max<std::size_t>(block.threads.size(), blockDim.x));
  for (unsigned i = 0; i < blockDim.x; i++) {
    void** end = block.threads[i].stack.data() + block.threads[i].stack.size();
    end[-2] = reinterpret_cast<void*>(thread_main);
    block.threads[i].top = end - 8;
  }
}

void run_cluster(int blocks, int flip) {
  run_together(blocks, flip, State::AtClusterBarrier, [&](int rank) {
    block = &cluster[rank];
    blockIdx = block->index;
    return run_together(blockDim.x / 32, flip, State::AtBlockBarrier,
                        [&](int warp) { return run_warp(warp, flip); });
  });
}

Word times(Word a, Word b) {
  Word sum = 0;
  for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 255) * (b >> shift & 255);
  return sum;
}
double times(double a, double b) { return a * b; }

template <class T>
void matrix_product(T (&c)[4], const T (&a)[4], T b0, T b1) {
  static T left[16][8], right[8][8];
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int i = 0; i < 4; i++) left[g + i % 2 * 8][t + i / 2 * 4] = a[i];
  right[g][t] = b0;
  right[g][t + 4] = b1;
  __syncwarp();
  for (int i = 0; i < 4; i++) {
    for (int k = 0; k < 8; k++) c[i] += times(left[g + i / 2 * 8][k], right[2 * t + i % 2][k]);
  }
  __syncwarp();
}

}  // namespace

void __syncthreads() { pause_as(State::AtBlockBarrier); }
void __syncwarp() { pause_as(State::AtWarpBarrier); }

namespace fhe::cuda {

Word* shared_memory() { return &block->shared[0].x; }

void await_cluster() { pause_as(State::AtClusterBarrier); }
Word* in_block(int rank, Word* local) {
  return &cluster[rank].shared[0].x + (local - shared_memory());
}

Word from_lane(Word x, int lane) {
  static Word offered[32];
  offered[threadIdx.x % 32] = x;
  __syncwarp();
  x = offered[lane];
  __syncwarp();
  return x;
}

// The target holds junk for as long as it may.
void copy_quad_async(Word* to, const Word* from, bool) {
  std::fill_n(to, 4, kJunk);
  block->threads[threadIdx.x].copies.push_back({to, from});
}

void discard_line(const Word* line) { std::fill_n(const_cast<Word*>(line), 32, kJunk); }

void await_copies() {
  for (auto [to, from] : std::exchange(block->threads[threadIdx.x].copies, {}))
    if (to) std::copy_n(from, 4, to);
}

// A copy to nowhere marks the end of a batch.
void commit_copies() { block->threads[threadIdx.x].copies.push_back({}); }

void await_copies_but(int batches) {
  auto& copies = block->threads[threadIdx.x].copies;
  auto end = copies.end();
  while (end != copies.begin() && (end[-1].first || batches-- > 0)) --end;
  for (auto copy = copies.begin(); copy != end; ++copy)
    if (copy->first) std::copy_n(copy->second, 4, copy->first);
  copies.erase(copies.begin(), end);
}

void mma(Word (&c)[4], const Word (&a)[4], Word b0, Word b1) { matrix_product(c, a, b0, b1); }
void mma(double (&c)[4], const double (&a)[4], double b0, double b1) {
  used_fp64_mma = true;
  matrix_product(c, a, b0, b1);
}

// Card 0 is like an H100, and card 2 like a T4. Card 1 has no clusters, and too little shared
// memory for a limb of any ring but the two smallest.
Device::Device(int index)
    : architecture(std::array{90, 80, 75}.at(index)),
      multiprocessors(4),
      has_clusters(!index),
      max_shared_words(std::array{227, 48, 64}.at(index) * 256) {}

void Device::launch(const void* kernel, Grid grid, int count, std::size_t shared_words, void*) {
  const std::lock_guard<std::mutex> lock(one_launch);
  if (shared_words > max_shared_words) throw Error("too much shared memory");
  used_fp64_mma = false;
  body = static_cast<const std::function<void()>*>(kernel);
  gridDim = {unsigned(grid.x), unsigned(grid.y), unsigned(grid.z)};
  blockDim = {unsigned(count), 1, 1};
  for (std::size_t first = 0; first < grid.x * grid.y * grid.z; first += grid.cluster) {
    for (std::size_t i = first; i < first + grid.cluster; i++) {
      const Index index{unsigned(i % grid.x), unsigned(i / grid.x % grid.y),
                        unsigned(i / grid.x / grid.y)};
      prepare(cluster[i - first], index, shared_words);
    }
    run_cluster(grid.cluster, first / grid.cluster % 2 ? -1 : 0);
    for (int rank = 0; rank < grid.cluster; rank++) {
      const Word* words = &cluster[rank].shared[0].x;
      for (std::size_t i = shared_words; i < 4 * cluster[rank].shared.size(); i++) {
        if (words[i] != kJunk) throw Error("a kernel wrote past its shared memory");
      }
    }
  }
  if (used_fp64_mma && !has_fp64_mma()) throw Error("illegal instruction: FP64 mma");
  launches++;
}

}  // namespace fhe::cuda
