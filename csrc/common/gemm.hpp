// The operands of `gemm`, which backend/protocol.py describes.
#pragma once

#include "common/plans.hpp"

namespace fhe {

struct Gemm {
  View out, x, plain;
  int rows, terms, inner, outer;

  Gemm(View out, View x, View plain, int terms, int inner)
      : out(out), x(x), plain(plain), rows(plain.parts), terms(terms), inner(inner) {
    require(rows > 0 && terms > 0 && inner > 0, "an empty matrix product");
    outer = out.items / rows / inner;
    require(out.items == outer * rows * inner && Wide(x.items) == Wide(outer) * terms * inner &&
                x.parts == out.parts && plain.items <= 2,
            "the batches do not match the matrix");
  }

  // For one limb, the product is the matrix times this many polynomials side by side.
  FHE_INLINE int polynomials() const { return outer * inner * out.parts; }

  // Polynomial p of the first term, or of the first row. Each of the others is a step further.
  FHE_INLINE const Word* source(int limb, int p) const { return first(x, terms, limb, p); }
  FHE_INLINE Word* target(int limb, int p) const { return first(out, rows, limb, p); }
  FHE_INLINE std::ptrdiff_t source_step() const { return inner * x.item_stride; }
  FHE_INLINE std::ptrdiff_t target_step() const { return inner * out.item_stride; }

 private:
  FHE_INLINE Word* first(const View& view, int count, int limb, int p) const {
    const int item = p / out.parts;
    return view.at(limb, item / inner * count * inner + item % inner, p % out.parts);
  }
};

}  // namespace fhe
