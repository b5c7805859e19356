// Python arrays and lists as kernel arguments. The CUDA module takes CuPy arrays only, and the
// others NumPy arrays only, so that no pointer reaches the wrong processor.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstring>
#include <string_view>

#include "common/chacha20.hpp"
#include "common/plans.hpp"

namespace fhe {

inline pybind11::object owned(PyObject* result) {
  if (!result) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

// Reads an attribute. Making its name once spares most of the time that an array takes to convert.
class Attribute {
 public:
  explicit Attribute(const char* name) : name_(owned(PyUnicode_InternFromString(name)).release()) {}

  pybind11::object operator()(pybind11::handle object) const {
    return owned(PyObject_GetAttr(object.ptr(), name_.ptr()));
  }

 private:
  pybind11::handle name_;  // never released, since a static may outlive the interpreter
};

template <class T>
std::array<T, 4> four(pybind11::handle tuple) {
  require(PyTuple_Check(tuple.ptr()) && PyTuple_GET_SIZE(tuple.ptr()) == 4,
          "expected an array of four axes");
  std::array<T, 4> values;
  for (int i = 0; i < 4; i++)
    values[i] = pybind11::handle(PyTuple_GET_ITEM(tuple.ptr(), i)).cast<T>();
  return values;
}

// `memory` is what an array can be made in: a CuPy MemoryPointer, or bytes that NumPy owns.
#ifdef FHE_DEVICE_ARRAYS
inline void* start_of(pybind11::handle memory) {
  static const Attribute ptr("ptr");
  return reinterpret_cast<void*>(ptr(memory).cast<std::uintptr_t>());
}

inline pybind11::object allocation_of(pybind11::handle memory) {
  static const Attribute mem("mem");
  return mem(memory);
}

inline void* address(pybind11::handle array) {
  static const Attribute data("data");
  return start_of(data(array));
}
#else
inline void* address(pybind11::handle array) {
  require(pybind11::isinstance<pybind11::array>(array), "expected a NumPy array");
  return const_cast<void*>(pybind11::reinterpret_borrow<pybind11::array>(array).data());
}

inline void* start_of(pybind11::handle memory) { return address(memory); }

inline pybind11::object allocation_of(pybind11::handle memory) {
  require(pybind11::cast<pybind11::array>(memory).owndata(), "expected memory that is no view");
  return {};
}
#endif

}  // namespace fhe

namespace pybind11::detail {

template <>
struct type_caster<fhe::View> {
  PYBIND11_TYPE_CASTER(fhe::View, const_name("Words"));

  bool load(handle array, bool) {
    if (array.is_none()) return true;
    static const fhe::Attribute shape_of("shape"), strides_of("strides");
    const auto shape = fhe::four<int>(shape_of(array));
    const auto strides = fhe::four<std::ptrdiff_t>(strides_of(array));
    fhe::require(strides[3] == sizeof(fhe::Word) || shape[3] == 1,
                 "the words of a limb must be contiguous");
    value = {static_cast<fhe::Word*>(fhe::address(array)),
             shape[0],
             shape[1],
             shape[2],
             strides[0] / 4,
             shape[1] == 1 ? 0 : strides[1] / 4,
             strides[2] / 4};
    return true;
  }
};

template <>
struct type_caster<fhe::Reals> {
  PYBIND11_TYPE_CASTER(fhe::Reals, const_name("Reals"));

  bool load(handle array, bool) {
    fhe::require(array.attr("flags").attr("c_contiguous").cast<bool>() &&
                     array.attr("itemsize").cast<int>() == sizeof(double),
                 "expected a contiguous float64 array");
    value = {static_cast<double*>(fhe::address(array)),
             array.attr("shape").cast<std::array<int, 2>>()[0]};
    return true;
  }
};

template <>
struct type_caster<fhe::Indices> {
  PYBIND11_TYPE_CASTER(fhe::Indices, const_name("bytes"));

  bool load(handle source, bool) {
    const auto text = source.cast<std::string_view>();
    fhe::require(text.size() <= sizeof value.values, "too many indices");
    value.size = int(text.size());
    std::memcpy(value.values, text.data(), text.size());
    return true;
  }
};

template <>
struct type_caster<fhe::Seed> {
  PYBIND11_TYPE_CASTER(fhe::Seed, const_name("bytes"));

  bool load(handle source, bool) {
    const auto text = source.cast<std::string_view>();
    fhe::require(text.size() == sizeof value.words, "a seed has 32 bytes");
    std::memcpy(value.words, text.data(), text.size());
    return true;
  }
};

}  // namespace pybind11::detail
