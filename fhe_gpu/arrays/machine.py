"""What arrays need of a batch of vectors, besides the operators of ``Ciphertext``."""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol, TypeAlias

from numpy.polynomial import Chebyshev, Polynomial

from ..backend import Array
from ..circuits import Bootstrapper, polyval
from ..circuits.diagonals import Diagonals
from ..circuits.giant_steps import MatrixProduct
from ..ckks import Ciphertext, Context, Plaintext
from ..ckks.ciphertext import joined
from ..ckks.context import kept_with
from ..ckks.evaluator import Evaluator
from ..ckks.pickling import reduced
from ..params import Parameters
from .interval import Interval

Vectors: TypeAlias = Any  # a Ciphertext of shape (batch, a power of two), or its traced stand-in

_CONSTANTS_KEPT = 16


class Machine(Protocol):
    capacity: int  # the most slots of a vector
    bootstraps: bool
    device: str

    @property
    def params(self) -> Parameters | None:
        """None while a plan has yet to choose them."""

    def require_levels(self, what: str, needed: int, level: int) -> None: ...

    def progress(self, what: str, rounds: range) -> Iterable[int]: ...

    def adopt(self, x: Vectors) -> Vectors:
        """From another context of the same key set."""

    def constant(self, key: Hashable, make: Callable[[], Array]) -> object:
        """A plain operand that is likely to be used again."""

    def with_slots(self, x: Vectors, slots: int) -> Vectors:
        """Vectors repeat for ever, so this is free. For fewer slots, they must have that period."""

    def concatenate(self, batches: Sequence[Vectors]) -> Vectors: ...

    def linear(self, matrix: Diagonals, x: Vectors) -> Vectors: ...

    def polyval(self, poly: Polynomial | Chebyshev, x: Vectors) -> Vectors: ...

    def bootstrap(self, x: Vectors, bound: float = 1.0) -> Vectors: ...

    def expect(
        self, what: str, x: Vectors, places: Callable[[], Array], interval: Interval
    ) -> None:
        """Only a trace can check that the values at these places are within the interval."""


class Encrypting:
    """The machine of a context. It and its caches live as long as the context or its arrays."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.params, self.device = (
            evaluator,
            evaluator.params,
            evaluator.backend.name,
        )
        self.capacity, self.bootstraps = evaluator.params.slots, evaluator.params.bootstrap
        self._constants: dict[Hashable, Plaintext] = {}
        self._bootstrappers: dict[int, Bootstrapper] = {}

    def require_levels(self, what: str, needed: int, level: int) -> None:
        self.evaluator.require_levels(what, needed, level)

    def progress(self, what: str, rounds: range) -> Iterable[int]:
        return self.evaluator.progress(what, rounds)

    def adopt(self, x: Vectors) -> Vectors:
        return x._in(self.evaluator)

    def constant(self, key: Hashable, make: Callable[[], Array]) -> Plaintext:
        plaintext = self._constants.pop(key, None) or Plaintext(self.evaluator.device_ring, make())
        self._constants[key] = plaintext
        for oldest in list(self._constants)[:-_CONSTANTS_KEPT]:
            self._constants.pop(oldest, None)
        return plaintext

    def with_slots(self, x: Ciphertext, slots: int) -> Ciphertext:
        return x._with(x._words, x._layout._replace(length=slots))

    def concatenate(self, batches: Sequence[Ciphertext]) -> Ciphertext:
        return joined(batches)

    def linear(self, matrix: Diagonals, x: Ciphertext) -> Ciphertext:
        self.require_levels("moving an array's elements", 1, x.level)
        words = MatrixProduct(self.evaluator, matrix, x.slots)(x.level, x._words)
        is_complex = x._layout.is_complex or any(d.dtype.kind == "c" for d in matrix.values())
        return Ciphertext(
            self.evaluator, words, x.level - 1, x._layout._replace(is_complex=is_complex)
        )

    def polyval(self, poly: Polynomial | Chebyshev, x: Ciphertext) -> Ciphertext:
        return polyval(poly, x)

    def bootstrap(self, x: Ciphertext, bound: float = 1.0) -> Ciphertext:
        return self.bootstrapper(x.slots)(x, bound)

    def bootstrapper(self, slots: int) -> Bootstrapper:
        if slots not in self._bootstrappers:
            self._bootstrappers[slots] = Bootstrapper(Context._of(self.evaluator), slots=slots)
        return self._bootstrappers[slots]

    def expect(
        self, what: str, x: Vectors, places: Callable[[], Array], interval: Interval
    ) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, machine_of, self.evaluator)


_machines = weakref.WeakValueDictionary[int, Encrypting]()
_lock = threading.Lock()


def machine_of(evaluator: Evaluator) -> Encrypting:
    with _lock:
        machine = _machines.setdefault(id(evaluator), Encrypting(evaluator))
    kept_with(evaluator).add(machine)
    return machine
