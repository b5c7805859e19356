#include "cuda/device.hpp"

#include <string>

#include "cuda/graph.hpp"
#include "cuda/runtime.cuh"

namespace fhe::cuda {
namespace {

[[maybe_unused]] constexpr unsigned kSharedPercent = 71;

int attribute(cudaDeviceAttr which, int device) {
  int value;
  check(cudaDeviceGetAttribute(&value, which, device));
  return value;
}

__global__ void nothing() {}

}  // namespace

std::string toolkit_version() {
  return std::to_string(CUDART_VERSION / 1000) + "." + std::to_string(CUDART_VERSION % 1000 / 10);
}

Device::Device(int index) {
  multiprocessors = attribute(cudaDevAttrMultiProcessorCount, index);
  card_shared_words_ = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index) / 4;
  max_shared_words = card_shared_words_;
  cudaFuncAttributes compiled;
  check(cudaFuncGetAttributes(&compiled, nothing));
  architecture = compiled.ptxVersion;
  has_clusters = architecture >= 90 && attribute(cudaDevAttrClusterLaunch, index);
}

void Device::launch(const void* kernel, Grid grid, int threads, std::size_t shared_words,
                    void* arguments) {
  if (shared_words > max_shared_words) {
    throw Error("a kernel needs " + std::to_string(shared_words / 256) +
                " KiB of shared memory, but may use " + std::to_string(max_shared_words / 256));
  }
  if (4 * shared_words > 48 << 10 && !large_kernels_.count(kernel)) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               int(4 * card_shared_words_)));
    large_kernels_.insert(kernel);
  }
  // Overlapping kernels ask for the same split between shared memory and L1, so that one can
  // start beside the other. Large blocks are left the split that holds most of them.
  cudaLaunchAttribute wishes[4] = {};
  unsigned count = 0;
  const auto wish = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
    wishes[count].id = id;
    return wishes[count++].val;
  };
  if (overlaps_launches()) {
    wish(cudaLaunchAttributeProgrammaticStreamSerialization)
        .programmaticStreamSerializationAllowed = 1;
#if CUDART_VERSION >= 12060
    if (100 * grid.resident * shared_words < kSharedPercent * card_shared_words_) {
      wish(cudaLaunchAttributePreferredSharedMemoryCarveout).sharedMemCarveout = kSharedPercent;
    }
#endif
  }
  if (grid.cluster > 1) {
    wish(cudaLaunchAttributeClusterDimension).clusterDim = {unsigned(grid.cluster), 1, 1};
    wish(cudaLaunchAttributeClusterSchedulingPolicyPreference).clusterSchedulingPolicyPreference =
        cudaClusterSchedulingPolicyLoadBalancing;
  }
  const cudaLaunchConfig_t config{
      dim3(unsigned(grid.x), grid.y, grid.z), dim3(threads), 4 * shared_words,
      reinterpret_cast<cudaStream_t>(stream), wishes,        count};
  graph ? graph->add(config, kernel, arguments)
        : check(cudaLaunchKernelExC(&config, kernel, &arguments));
  launches++;
}

}  // namespace fhe::cuda
