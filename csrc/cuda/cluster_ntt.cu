// The butterfly engine's transform in one pass through memory; see slabs.cuh.
#include "cuda/slab_butterflies.cuh"

namespace fhe::cuda {
namespace {

template <int LogN>
using Shape = Slabs<LogN, Padding<kButterflyRow, 0, 0>>;

template <int LogN, bool Forward>
__global__ void __launch_bounds__(Shape<LogN>::kThreads, Shape<LogN>::kResident)
    cluster_ntt(const NttArguments args) {
  using S = Shape<LogN>;
  const SlabButterflies<S, Forward> butterflies(args.tables, args.basis[blockIdx.z]);
  const auto [out, in] = S::template limbs<Forward>(args);
  if constexpr (Forward) {
    S::open();
    take_turn();
    butterflies.forward_top(in);
    S::receive();
    butterflies.forward_columns();
    __syncthreads();
    butterflies.forward_rows(out);
  } else {
    take_turn();
    butterflies.inverse_rows(in);
    __syncthreads();
    butterflies.inverse_columns();
    S::receive();
    butterflies.inverse_top(out);
  }
}

}  // namespace

bool fits_a_cluster(const Device& device, int log_n, bool several_blocks) {
  return with_log_n(log_n, [&](auto size) { return Shape<size>::fit(device, several_blocks); });
}

void launch_cluster_ntt(Device& device, bool forward, const NttArguments& args) {
  with_log_n(args.tables.log_n, [&](auto size) {
    using S = Shape<size>;
    launch(device, forward ? cluster_ntt<size, true> : cluster_ntt<size, false>, S::grid(args.out),
           S::kThreads, S::kSharedWords, args);
  });
}

}  // namespace fhe::cuda
