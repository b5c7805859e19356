// The operations that need no transform, and so are written once for every back end.
#pragma once

#include <variant>

#include "common/floats.hpp"
#include "common/pointwise.hpp"
#include "common/sampling.hpp"

namespace fhe {

using Operation =
    std::variant<Add, Gather, Multiply, Combine, Lift, Compose, Uniform, Ternary, Gaussian>;

}  // namespace fhe
