// Binds the methods that every back end has. backend/protocol.py documents them.
#pragma once

#include <algorithm>

#include "bindings/arrays.hpp"
#include "common/gemm.hpp"
#include "common/operations.hpp"
#include "common/rotated_gemm.hpp"
#include "common/rotated_sums.hpp"

namespace fhe {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

inline Gather gather_of(int n, View out, const std::vector<View>& sources,
                        const std::vector<int>& picks) {
  require(int(picks.size()) == out.items && out.items <= Gather::kItems,
          "expected a pick for each item, and at most 256");
  std::vector<int> starts{0};
  for (const View& x : sources) {
    require(x.limbs >= out.limbs && x.parts == out.parts && (x.parts == 1 || x.part_stride == n) &&
                x.limb_stride % n == 0,
            "a source must have the result's limbs and parts, and dense items");
    starts.push_back(starts.back() + x.items);
  }
  Gather op{{out}, {}, {}};
  for (int i = 0; i < out.items; i++) {
    require(picks[i] >= 0 && picks[i] < starts.back(), "a pick is beyond the sources");
    const auto source =
        std::upper_bound(starts.begin(), starts.end(), picks[i]) - starts.begin() - 1;
    op.first[i] = sources[source].at(0, picks[i] - starts[source], 0);
    op.limb_stride[i] = int(sources[source].limb_stride / n);
  }
  return op;
}

template <class Ring>
py::class_<Ring> bind_protocol(py::module_& module) {
  using Basis = typename Ring::Basis;
  using Conversion = typename Ring::Conversion;
  py::class_<Basis>(module, "Basis", py::module_local());
  py::class_<Conversion>(module, "Conversion", py::module_local())
      .def_property_readonly("scratch_limbs",
                             [](const Conversion& c) { return c.plan.scratch_limbs(); })
      .def_property_readonly("jobs", [](const Conversion& c) {
        std::vector<std::pair<int, int>> jobs;
        for (const Job& job : c.plan.jobs) jobs.emplace_back(job.sources, job.targets);
        return jobs;
      });

  py::class_<Ring> ring(module, "Ring", py::module_local());
  const auto def = [&](const char* name, auto method) { ring.def(name, method, WithoutGil()); };
  ring.def("basis", &Ring::basis).def("conversion", &Ring::conversion);
  def("ntt", &Ring::ntt);
  def("intt", &Ring::intt);
  def("convert", &Ring::convert);
  def("divide", &Ring::divide);
  def("inner_product", &Ring::inner_product);
  def("add", [](Ring& self, const Basis& basis, View out, View a, View b, bool subtract) {
    self.run(&basis, Add{{out}, a, b, subtract});
  });
  def("gather",
      [](Ring& self, View out, const std::vector<View>& sources, const std::vector<int>& picks) {
        self.run(nullptr, gather_of(self.n, out, sources, picks));
      });
  def("multiply", [](Ring& self, const Basis& basis, View out, View a, View b, View c) {
    self.run(&basis, Multiply{{out}, a, b, c});
  });
  def("combine", [](Ring& self, const Basis& basis, View out,
                    const std::vector<std::pair<View, View>>& products,
                    const std::vector<View>& terms, const std::vector<Word>& constants) {
    require(products.size() <= Combine::kProducts && terms.size() <= Combine::kTerms &&
                constants.size() <= Combine::kConstants,
            "too many terms to combine");
    require(constants.size() == 2 * out.limbs * (terms.size() + 1),
            "expected two constants a limb");
    Combine op{{out}, int(products.size()), int(terms.size()), {}, {}, {}, {}};
    for (int i = 0; i < op.products; i++) std::tie(op.a[i], op.b[i]) = products[i];
    std::copy(terms.begin(), terms.end(), op.x);
    std::copy(constants.begin(), constants.end(), op.constants);
    self.run(&basis, op);
  });
  def("rotated_sums", [](Ring& self, const Basis& basis, View out, View plus, View raised, View own,
                         const Indices& digits, const std::vector<RotationSpec>& rotations,
                         View plain, int log_run) {
    self.rotated_sums(basis,
                      RotatedSums(out, plus, raised, own, digits, rotations, plain, log_run));
  });
  def("rotated_gemm",
      [](Ring& self, const Basis& basis, View out, View plus, View x, View raised,
         const Indices& digits, const std::vector<BabyStepSpec>& steps,
         const std::vector<std::vector<int>>& picks, View plain, int log_run, int engine) {
        const RotatedGemm op(out, plus, x, raised, digits, steps, picks, plain, log_run, self.n);
        self.rotated_gemm(basis, op, engine);
      });
  ring.def("gemm", [](Ring& self, const Basis& basis, View out, View x, py::handle plain, int inner,
                      int engine, View scratch) {
    const int terms = plain.attr("shape").cast<std::array<int, 4>>()[3];
    const Gemm op(out, x, plain.cast<View>(), terms, inner);
    const py::gil_scoped_release unlocked;
    self.gemm(basis, op, engine, scratch);
  });
  def("lift", [](Ring& self, const Basis& basis, View out, Reals values) {
    require(values.items == out.items * out.parts, "expected one row of values a polynomial");
    self.run(&basis, Lift{out, values});
  });
  def("compose", [](Ring& self, const Basis& basis, Reals out, View x) {
    require(x.limbs <= Compose::kLimbs, "too many limbs to compose");
    Compose op{out, x, {}};
    for (int i = 0; i < x.limbs; i++) {
      const Modulus& q = basis.limbs.at(i).q;
      for (int j = 0; j < i; j++) op.inverse[i][j] = q.constant(q.invert(basis.limbs[j].q.value));
    }
    self.run(&basis, op);
  });
  def("uniform", [](Ring& self, const Basis& basis, View out, Seed seed) {
    self.run(&basis, Uniform{out, seed});
  });
  def("ternary", [](Ring& self, Reals out, Seed seed) { self.run(nullptr, Ternary{out, seed}); });
  def("gaussian", [](Ring& self, Reals out, Seed seed) { self.run(nullptr, Gaussian(out, seed)); });
  return ring;
}

}  // namespace fhe
