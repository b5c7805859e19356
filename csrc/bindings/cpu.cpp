#include "bindings/protocol.hpp"
#include "cpu/ring.hpp"

PYBIND11_MODULE(cpu, module) {
  using namespace fhe;
  module.def("instruction_sets", &cpu::instruction_sets);
  module.def("chacha20_block", [](Seed seed, Word counter, std::array<Word, 3> nonce) {
    Word block[16];
    chacha20(block, seed, counter, Nonce{{nonce[0], nonce[1], nonce[2]}});
    return py::bytes(reinterpret_cast<const char*>(block), sizeof block);
  });
  bind_protocol<cpu::Ring>(module).def(
      py::init<int, const std::vector<Word>&, const std::vector<Word>&, int, const std::string&>());
}
