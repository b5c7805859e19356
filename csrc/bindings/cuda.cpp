#include "bindings/protocol.hpp"
#include "bindings/shortcuts.hpp"
#include "cuda/graph.hpp"
#include "cuda/ring.hpp"

namespace {

using namespace fhe;
using namespace fhe::cuda;

// `upload` turns bytes into a device array, which the pointer keeps alive.
Upload through(py::function upload) {
  return [upload](const void* data, std::size_t size) {
    auto array = std::make_shared<py::object>(upload(py::memoryview::from_memory(data, size)));
    return std::shared_ptr<const void>(array, address(*array));
  };
}

}  // namespace

PYBIND11_MODULE(cuda, module) {
  py::register_local_exception<Error>(module, "Error");
  module.def("abilities", [](int index) {
    const Device device(index);
    return std::tuple(device.architecture, device.has_fp64_mma(), device.has_clusters,
                      4 * device.max_shared_words);
  });
#ifndef FHE_EMULATED
  module.attr("toolkit") = toolkit_version();
  py::class_<Graph>(module, "Graph", py::module_local())
      .def(py::init())
      .def("begin_call", &Graph::begin_call)
      .def("finish", &Graph::finish, WithoutGil())
      .def("launch", &Graph::launch, WithoutGil());
#endif
  bind_shortcuts(module);
  bind_protocol<Ring>(module)
#ifndef FHE_EMULATED
      .def("use_graph", [](Ring& self, Graph* graph) { self.device.graph = graph; })
#endif
      .def(py::init([](int log_n, const std::vector<Word>& primes, const std::vector<Word>& roots,
                       int device, std::array<int, 7> choices, py::function upload) {
        const auto [rows, columns, conversion, tensor_warps, wide_below, clusters, whole_from] =
            choices;
        const Tuning tuning{NttEngine(rows), NttEngine(columns), ProductEngine(conversion),
                            tensor_warps,    wide_below,         bool(clusters),
                            whole_from};
        return std::make_unique<Ring>(log_n, primes, roots, device, tuning, through(upload));
      }))
      .def("switch_key", &Ring::switch_key, WithoutGil())
      .def("fuses_klss", &Ring::fuses_klss)
      .def("switch_key_klss", &Ring::switch_key_klss, WithoutGil())
      .def("rotate_extended", &Ring::rotate_extended, WithoutGil())
      .def("use_stream", [](Ring& self, std::uintptr_t stream) { self.device.stream = stream; })
      .def("limit_shared_memory",
           [](Ring& self, std::size_t bytes) {
             require(bytes >= 48 << 10, "the kernels need 48 KiB of shared memory");
             self.device.max_shared_words = std::min(self.device.max_shared_words, bytes / 4);
           })
      .def_property_readonly("launches", [](const Ring& self) { return self.device.launches; });
}
