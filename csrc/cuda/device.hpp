// The card and the stream that kernels are launched on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <unordered_set>

namespace fhe::cuda {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Grid {
  std::size_t x;
  int y = 1, z = 1;
  int cluster = 1;  // blocks, along x
};

// Not thread-safe: the Python back end holds a lock.
class Device {
 public:
  explicit Device(int index);

  void launch(const void* kernel, Grid grid, int threads, std::size_t shared_words,
              void* arguments);

  int multiprocessors = 0;
  bool has_clusters = false;
  std::size_t max_shared_words = 0;
  std::uintptr_t stream = 0;
  std::size_t launches = 0;

 private:
  bool overlaps_launches_ = false;
  std::unordered_set<const void*> large_kernels_;
};

}  // namespace fhe::cuda
