"""Computations of many operations: linear transforms, polynomials and bootstrapping."""

from .bootstrap import Bootstrapper
from .linear import LinearTransform
from .polynomial import polyval

__all__ = ["Bootstrapper", "LinearTransform", "polyval"]
