#include "bindings/protocol.hpp"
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
  bind_protocol<Ring>(module)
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
      .def("rotate_extended", &Ring::rotate_extended, WithoutGil())
      .def("use_stream", [](Ring& self, std::uintptr_t stream) { self.device.stream = stream; })
      .def_property_readonly("launches", [](const Ring& self) { return self.device.launches; });
}
