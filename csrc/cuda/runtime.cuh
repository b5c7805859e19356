// The CUDA runtime, with its failures as exceptions.
#pragma once

#include <cuda_runtime.h>

#include "cuda/device.hpp"

#if CUDART_VERSION < 12040
#error "the kernels need CUDA 12.4 or newer"
#endif

namespace fhe::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Error(cudaGetErrorString(status));
}

}  // namespace fhe::cuda
