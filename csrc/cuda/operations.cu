// Runs the operations of common/operations.hpp, a few neighbouring words to a thread.
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/memory.cuh"
#include "cuda/pack.cuh"

namespace fhe::cuda {
namespace {

constexpr int kThreads = 256;

template <class Op>
struct Arguments {
  const Limb* basis;
  int n, log_blocks;
  Op op;
};

template <class Op>
__global__ void __launch_bounds__(kThreads) operation(const __grid_constant__ Arguments<Op> args) {
  const int item = blockIdx.x >> args.log_blocks, block = blockIdx.x - (item << args.log_blocks);
  const int index = (block * kThreads + threadIdx.x) * Op::kGpuWidth;
  take_turn();
  args.op.template apply<Pack<Op::kGpuWidth>>({args.basis, args.n, int(blockIdx.y), item, index});
}

template <class Op>
void launch_one(Device& device, const Limb* basis, int log_n, const Op& op) {
  static_assert(sizeof(Arguments<Op>) <= 4096);
  const Extent extent = op.extent();
  const int log_blocks = log_n - __builtin_ctz(extent.words * Op::kGpuWidth * kThreads);
  launch(device, operation<Op>, {std::size_t(extent.items) << log_blocks, extent.limbs}, kThreads,
         0, Arguments<Op>{basis, 1 << log_n, log_blocks, op});
}

}  // namespace

void launch_operation(Device& device, const Limb* basis, int log_n, const Operation& operation) {
  std::visit([&](const auto& op) { launch_one(device, basis, log_n, op); }, operation);
}

}  // namespace fhe::cuda
