// Whole operations in one call from Python: each allocates its result and launches its kernels.
// backend/shortcuts.py documents them.
#pragma once

#include "bindings/protocol.hpp"
#include "bindings/spares.hpp"
#include "cuda/ring.hpp"

namespace fhe::cuda {

class Shortcuts {
 public:
  // `malloc(bytes)` gives memory, and `ndarray(shape, dtype, memory)` an array in it.
  Shortcuts(py::object ring, py::object lock, py::object is_ready, py::object malloc,
            py::object ndarray, py::object dtype)
      : ring_(ring.cast<Ring&>()),
        owner_(ring),
        acquire_(lock.attr("acquire")),
        release_(lock.attr("release")),
        is_ready_(is_ready),
        malloc_(malloc),
        ndarray_(ndarray),
        dtype_(dtype) {}

  py::object add(const Ring::Basis& basis, View a, View b, bool subtract) {
    const Shape shape{a.limbs, std::max(a.items, b.items), std::max(a.parts, b.parts)};
    return run(shape, 0, 0, [&](View out, View) { ring_.run(&basis, Add{{out}, a, b, subtract}); });
  }

  py::object divide(const Ring::Conversion& plan, int scratch_limbs, View x, std::size_t room) {
    return run({plan.targets.size, x.items, x.parts}, scratch_limbs * x.parts, room,
               [&](View out, View scratch) { ring_.divide(plan, out, x, 1, scratch); });
  }

  py::object switch_key(const Ring::Conversion& up, const Ring::Conversion& down,
                        const Indices& digits, int scratch_limbs, View a, View b, View key,
                        Word galois_inverse, std::size_t room) {
    return run({down.targets.size, std::max(a.items, b.items), 2}, scratch_limbs, room,
               [&](View out, View scratch) {
                 ring_.switch_key(up, down, out, a, b, key, digits, galois_inverse, scratch);
               });
  }

  bool enabled = true;
  Spares spares;

 private:
  struct Shape {
    int limbs, items, parts;
  };

  template <class... Objects>
  static py::object call(py::handle function, const Objects&... objects) {
    PyObject* arguments[] = {nullptr, objects.ptr()...};
    const std::size_t count = sizeof...(objects) | PY_VECTORCALL_ARGUMENTS_OFFSET;
    return owned(PyObject_Vectorcall(function.ptr(), arguments + 1, count, nullptr));
  }

  std::size_t bytes(Shape shape) const {
    return sizeof(Word) * ring_.n * shape.limbs * shape.items * shape.parts;
  }

  // As the caster sees a dense array.
  View view(py::handle memory, Shape shape) const {
    const std::ptrdiff_t n = ring_.n, item = n * shape.parts;
    return {static_cast<Word*>(start_of(memory)),
            shape.limbs,
            shape.items,
            shape.parts,
            item * shape.items,
            shape.items == 1 ? 0 : item,
            n};
  }

  // Its array, and where its words are.
  std::pair<py::object, View> result(Shape shape) {
    if (const Result* spare = spares.find(shape.limbs, shape.items, shape.parts))
      return {spare->array, spare->view};
    const py::object memory = call(malloc_, py::int_(bytes(shape)));
    const py::tuple axes = py::make_tuple(shape.limbs, shape.items, shape.parts, ring_.n);
    const std::pair made(call(ndarray_, axes, dtype_, memory), view(memory, shape));
    if (bytes(shape) <= Spares::kMostBytes)
      spares.keep({made.first, memory, allocation_of(memory), made.second});
    return made;
  }

  // `scratch_limbs` is for each item. Scratch space is never seen by Python, so it needs no array.
  template <class Launch>
  py::object run(Shape shape, int scratch_limbs, std::size_t room, Launch launch) {
    const Shape space{scratch_limbs, shape.items, 1};
    // The child of a fork may have inherited the lock from a thread that it lacks, so never wait.
    if (!enabled || bytes(space) > room || !call(acquire_, py::bool_(false)).is(py::bool_(true)))
      return py::none();
    const struct Unlock {
      py::handle release;
      ~Unlock() { Py_XDECREF(PyObject_CallNoArgs(release.ptr())); }
    } unlock{release_};
    if (!call(is_ready_).is(py::bool_(true))) return py::none();

    py::object array, scratch;
    View out;
    try {
      std::tie(array, out) = result(shape);
      if (scratch_limbs) scratch = call(malloc_, py::int_(bytes(space)));
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_MemoryError)) throw;
      return py::none();
    }
    const View scratch_view = scratch ? view(scratch, space) : View{};
    {
      const py::gil_scoped_release unlocked;
      launch(out, scratch_view);
    }
    return array;
  }

  Ring& ring_;
  py::object owner_, acquire_, release_, is_ready_, malloc_, ndarray_, dtype_;
};

// A pointer to the value in a Python object, which keeps that alive.
template <class T>
std::shared_ptr<T> held(py::object object) {
  return {std::make_shared<py::object>(object), &object.cast<T&>()};
}

// Each method binds a shortcut to its plans, so that a call has only arrays to convert.
inline void bind_shortcuts(py::module_& module) {
  using Object = py::object;
  py::class_<Shortcuts>(module, "Shortcuts", py::module_local())
      .def(py::init<Object, Object, Object, Object, Object, Object>())
      .def_readwrite("enabled", &Shortcuts::enabled)
      .def("drop_spares", [](Shortcuts& self) { self.spares.clear(); })
      .def("add",
           [](Object self, Object basis) {
             return py::cpp_function(
                 [self = held<Shortcuts>(self), basis = held<Ring::Basis>(basis)](
                     View a, View b, bool subtract) { return self->add(*basis, a, b, subtract); });
           })
      .def("divide",
           [](Object self, Object plan, int scratch_limbs) {
             return py::cpp_function([self = held<Shortcuts>(self),
                                      plan = held<Ring::Conversion>(plan),
                                      scratch_limbs](View x, std::size_t room) {
               return self->divide(*plan, scratch_limbs, x, room);
             });
           })
      .def("switch_key",
           [](Object self, Object up, Object down, Indices digits, int scratch_limbs) {
             return py::cpp_function(
                 [self = held<Shortcuts>(self), up = held<Ring::Conversion>(up),
                  down = held<Ring::Conversion>(down), digits,
                  scratch_limbs](View a, View b, View key, Word galois_inverse, std::size_t room) {
                   return self->switch_key(*up, *down, digits, scratch_limbs, a, b, key,
                                           galois_inverse, room);
                 });
           });
}

}  // namespace fhe::cuda
