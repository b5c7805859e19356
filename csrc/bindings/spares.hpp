// Recent small results, which serve again once Python has dropped them. Making an array and
// freeing it takes CuPy about as long as the rest of a small addition takes the host.
#pragma once

#include <array>
#include <utility>

#include "bindings/arrays.hpp"

namespace fhe {

// A dense array, with all that keeps its words allocated: each object holds the next.
struct Result {
  pybind11::object array, memory, allocation;  // only CuPy has the last
  View view;

  // Then dropping this would free the words, so no view, export or graph can still read them.
  bool is_unused() const {
    return array && array.ref_count() == 1 && memory.ref_count() == 2 &&
           (!allocation || allocation.ref_count() == 2);
  }
};

// Needs the GIL.
class Spares {
 public:
  static constexpr std::size_t kMostBytes = 8 << 20;  // of each; larger ones are bound by the GPU

  const Result* find(int limbs, int items, int parts) const {
    for (const Result& each : results_) {
      const View& x = each.view;
      if (x.limbs == limbs && x.items == items && x.parts == parts && each.is_unused())
        return &each;
    }
    return nullptr;
  }

  // Here and below, what goes is freed last, because freeing may run Python.
  void keep(Result result) { std::swap(result, results_[kept_++ % results_.size()]); }
  void clear() { std::exchange(results_, {}); }

 private:
  std::array<Result, 8> results_;
  std::size_t kept_ = 0;
};

}  // namespace fhe
