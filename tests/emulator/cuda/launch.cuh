// Stands in for csrc/cuda/launch.cuh.
#pragma once

#include <functional>

#include "cuda/device.hpp"

namespace fhe::cuda {

template <class Arguments>
void launch(Device& device, void (*kernel)(Arguments), Grid grid, int threads,
            std::size_t shared_words, Arguments arguments) {
  const std::function<void()> body = [&] { kernel(arguments); };
  device.launch(&body, grid, threads, shared_words, nullptr);
}

}  // namespace fhe::cuda
