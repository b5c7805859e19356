// The card and the stream that kernels are launched on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <unordered_set>

namespace fhe::cuda {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Grid {
  std::size_t x;
  int y = 1, z = 1;
  int cluster = 1;   // blocks, along x
  int resident = 2;  // blocks whose shared memory a multiprocessor should have room for
};

// Of CUDA, such as "13.0".
std::string toolkit_version();

class Graph;

// Not thread-safe: the Python back end holds a lock.
class Device {
 public:
  // Of the current card, which must be `index`.
  explicit Device(int index);

  void launch(const void* kernel, Grid grid, int threads, std::size_t shared_words,
              void* arguments);

  // What the kernels can use follows from the code that the driver loaded, not from the card: a
  // build for Turing alone runs Turing's instructions on every card.
  bool has_fp64_mma() const { return architecture >= 80; }
  bool overlaps_launches() const { return architecture >= 90; }

  int architecture = 0;  // that the loaded code was compiled for, such as 75
  int multiprocessors = 0;
  bool has_clusters = false;
  std::size_t max_shared_words = 0;  // of a block: the card's, or the user's cap. At least 48 KiB.
  std::uintptr_t stream = 0;
  Graph* graph = nullptr;  // takes the launches in place of the stream
  std::size_t launches = 0;

 private:
  std::size_t card_shared_words_ = 0;
  std::unordered_set<const void*> large_kernels_;
};

}  // namespace fhe::cuda
