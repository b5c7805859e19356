// Typed kernel launches. tests/emulator has a stand-in.
#pragma once

#include "cuda/device.hpp"

namespace fhe::cuda {

// Every kernel takes one struct.
template <class Arguments>
void launch(Device& device, void (*kernel)(Arguments), Grid grid, int threads,
            std::size_t shared_words, Arguments arguments) {
  device.launch(reinterpret_cast<const void*>(kernel), grid, threads, shared_words, &arguments);
}

}  // namespace fhe::cuda
