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

inline void* address(pybind11::handle array) {
#ifdef FHE_DEVICE_ARRAYS
  return reinterpret_cast<void*>(array.attr("data").attr("ptr").cast<std::uintptr_t>());
#else
  require(pybind11::isinstance<pybind11::array>(array), "expected a NumPy array");
  return const_cast<void*>(pybind11::reinterpret_borrow<pybind11::array>(array).data());
#endif
}

}  // namespace fhe

namespace pybind11::detail {

template <>
struct type_caster<fhe::View> {
  PYBIND11_TYPE_CASTER(fhe::View, const_name("Words"));

  bool load(handle array, bool) {
    if (array.is_none()) return true;
    const auto shape = array.attr("shape").cast<std::array<int, 4>>();
    const auto strides = array.attr("strides").cast<std::array<std::ptrdiff_t, 4>>();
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
