"""Encrypted results in a request: their noise, their room for the flood, and their nest."""

from __future__ import annotations

import io
import math
import numbers
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .. import nests
from ..arrays import EncryptedArray
from ..arrays.array import value_of
from ..arrays.held import Held
from ..checks import between
from ..ckks import Ciphertext
from ..ckks.access import adopted, context_of, owner_of, with_words, words_of
from ..ckks.container import gathered
from ..compiler.flooding import ROUNDINGS, flood_error, size_of
from ..compiler.ports import Port
from ..errors import ParameterError
from ..frames.stored import read_labelled
from ..loading import load
from ..runtime.machine import machine_of
from .group import Group
from .messages import Polynomials, saved
from .request import Request, joint


class Operand(NamedTuple):
    """A ciphertext, with the port of its array if it has one."""

    data: Ciphertext
    port: Port | None = None

    @classmethod
    def of(cls, x: object) -> Operand:
        """Without alarms, which would show the parties something of each other's values."""
        if isinstance(x, Ciphertext):
            return cls(x)
        held = value_of(x) if isinstance(x, EncryptedArray) else None
        if not isinstance(held, Held):
            raise TypeError(
                "the parties answer for encrypted arrays, tables and ciphertexts, alone or in "
                f"tuples, lists and dicts, and not for {type(x).__name__}"
            )
        return cls(held.data, held.port._replace(error=None) if held.private else held.port)

    @property
    def value(self) -> Ciphertext | EncryptedArray:
        if self.port is None:
            return self.data
        return EncryptedArray(Held(machine_of(owner_of(self.data)), self.data, self.port))

    @property
    def radius(self) -> float:
        """Of what is stored, if that is known."""
        return self.port.interval.radius if self.port else math.inf


class OfOperands(Request):
    """A request for a nest of arrays and ciphertexts."""

    def _prepare(
        self,
        group: Group,
        x: Any,
        by: Iterable[str] | None,
        noise: float | None,
        bits: int,
        details: dict[str, Any] | None = None,
        on_host: Polynomials | None = None,
    ) -> None:
        if noise is not None and not (isinstance(noise, numbers.Real) and 1 <= noise < math.inf):
            raise ValueError(f"noise must be a number from 1 up, not {noise!r:.40}")
        bits, operands = between("bits", bits, 0, 24), list[Operand]()
        nest = _described(x, operands)
        if not operands:
            raise ValueError("there is nothing to ask for. Pass an encrypted array.")
        evaluator = joint(group, owner_of(operands[0].data))
        self._group, self._by, floods, blobs = group, group._decryptors(by), [], []
        for operand in operands:
            data, port = self._ready(operand._replace(data=adopted(operand.data, evaluator)))
            bound = port.noise if noise is None and port else noise
            if bound is None or not bound < math.inf:
                raise ValueError(
                    "the flooding needs a bound on the result's noise, and none is known. Use "
                    "arrays with intervals, or give your word for one with noise=."
                )
            bound, size = float(bound) + ROUNDINGS, size_of(port) if port else 1.0
            floods.append([bound, size])
            port = self._with_flood(port, data.slots, bound, size, bits)
            randomized = with_words(data, evaluator.encrypt(data.level, words_of(data)))
            blobs.append(saved(Operand(randomized, port).value))
        fields = {"nest": nest, "floods": floods} | (details or {})
        with evaluator.backend:
            kept = {
                name: (q, evaluator.backend.keep(x)) for name, (q, x) in (on_host or {}).items()
            }
        self._compose(group, evaluator, self._by, fields, blobs, kept)

    @abstractmethod
    def _ready(self, x: Operand) -> Operand:
        """At the level at which the parties answer."""

    def _with_flood(
        self, port: Port | None, slots: int, noise: float, size: float, bits: int
    ) -> Port | None:
        params, count = self._group.parameters, port.placement.size if port else slots
        deviation = self._group._flooding.deviation(params, noise, size)
        flood = flood_error(deviation, len(self._by), slots)
        if not (share := flood.absolute(count) / size) <= 2.0**-bits:
            lacking = math.ceil(math.log2(share)) + bits
            raise ParameterError(
                f"there is too little room for the flooding: it would add {share:.2g} of the "
                f"result's size, which is not good to {bits} bits. Use a scale_bits that is "
                f"{lacking} larger, narrower intervals, or a Refresh earlier in the work."
            )
        return port._replace(error=port.error.plus(flood)) if port and port.error else port

    def _read_operands(self, details: dict[str, Any], blobs: Sequence[bytes]) -> None:
        ctx, params = context_of(self._evaluator), self._group.parameters
        self._operands = [Operand.of(load(io.BytesIO(blob), context=ctx)) for blob in blobs]
        self._vectors, self._nest, self._deviations = (
            [x.data for x in self._operands],
            details["nest"],
            [],
        )
        for _, (noise, size) in zip(blobs, details["floods"], strict=True):
            if not (1 + ROUNDINGS <= noise < math.inf and 0 < size < math.inf):
                raise ValueError("a bound is out of range")
            self._deviations.append(self._group._flooding.deviation(params, noise, size))
        self._halves = [(params.levels[x.level], words_of(x)[:, :, 1:]) for x in self._vectors]
        self._nested(lambda i: self._operands[i].value)

    def _nested(self, leaf: Callable[[int], Any]) -> Any:
        return _rebuilt(self._nest, leaf)

    @property
    def _subject(self) -> str:
        return "of the shapes " + ", ".join(str(x.value.shape) for x in self._operands)


def _described(x: Any, operands: list[Operand]) -> Any:
    """The nest as JSON, with the number of each operand in its place."""
    if not nests.is_nest(x):
        operands.append(Operand.of(gathered(x)))
        return len(operands) - 1
    if isinstance(x, nests.Branch):
        return [
            "table",
            [nests.description_of(x), [_described(y, operands) for y in nests.leaves(x)]],
        ]
    if type(x) is not dict:
        return ["list" if type(x) is list else "tuple", [_described(y, operands) for y in x]]
    if not all(type(key) in (str, int) for key in x):
        raise TypeError("the keys of a dict of results must be strings or integers")
    return ["dict", [[key, _described(y, operands)] for key, y in x.items()]]


def _rebuilt(nest: Any, leaf: Callable[[int], Any]) -> Any:
    if isinstance(nest, int):
        return leaf(nest)
    kind, entries = nest
    if kind == "table":
        arrays = [leaf(number) for number in entries[1]]
        return read_labelled(entries[0], arrays, [y.shape for y in arrays])
    if kind == "dict":
        return {key: _rebuilt(entry, leaf) for key, entry in entries}
    return {"list": list, "tuple": tuple}[kind](_rebuilt(entry, leaf) for entry in entries)
