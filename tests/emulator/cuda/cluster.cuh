// Stands in for csrc/cuda/cluster.cuh.
#pragma once

#include "cuda/ptx.cuh"

namespace fhe::cuda {

void await_cluster();
Word* in_block(int rank, Word* local);

class Mailbox {
 public:
  static constexpr int kWords = 4;
  static constexpr bool kExists = true;

  explicit Mailbox(Word*) {}

  void open(int) const {}
  void await_open() const { await_cluster(); }
  template <int Width>
  void send(int rank, Word* base, int offset, const Word (&x)[Width]) const {
    std::copy_n(x, Width, in_block(rank, base + offset));
  }
  void receive() const { await_cluster(); }
};

}  // namespace fhe::cuda
