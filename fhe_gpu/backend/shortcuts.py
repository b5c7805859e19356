"""Whole operations in one native call, since Python's steps would outlast a small one's kernels."""

from collections.abc import Callable
from typing import TypeAlias

from .protocol import Array, Basis, Conversion

Shortcut: TypeAlias = Callable[..., Array]  # or None


def _declined(*_: object) -> None:
    pass


class Shortcuts:
    """Those of a back end that has none. The CUDA extension has a class with the same methods.

    A shortcut allocates a result, calls the kernel of its name, and returns the result. It holds
    the back end's lock itself, so it needs no ``with backend:``.

    It may decline instead: it launches nothing and returns None, and the caller must take the long
    way. It does so while kernels are watched, if the stream or card has changed, if another thread
    has the lock, if memory is short, or if it would need more than ``room`` bytes of scratch space.
    """

    enabled = False

    def drop_spares(self) -> None:
        """Lets go of the last few small results, which it reuses once nothing else holds them."""

    def add(self, basis: Basis, /) -> Shortcut:
        """Of (a, b, subtract)."""
        return _declined

    def divide(self, plan: Conversion, scratch_limbs: int, /) -> Shortcut:
        """Of (x, room), with no automorphism. ``scratch_limbs`` is for each polynomial."""
        return _declined

    def switch_key(
        self, up: Conversion, down: Conversion, digits: bytes, scratch_limbs: int, /
    ) -> Shortcut:
        """Of (a, b, key, galois_inverse, room). ``scratch_limbs`` is for each item."""
        return _declined
