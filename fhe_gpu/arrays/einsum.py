"""Einstein's summation, as a chain of matrix products."""

import functools
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .array import EncryptedArray, operand, operation

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of NumPy's numbers


class _Term(NamedTuple):
    values: Any
    labels: list[str]  # the axes of an ellipsis are numbered from its end

    def ordered(self, labels: Sequence[str]) -> Any:
        """With a new axis for each label that it lacks."""
        own = [self.labels.index(label) for label in labels if label in self.labels]
        index = tuple(slice(None) if label in self.labels else None for label in labels)
        return self.values.transpose(own)[index] if labels else self.values

    def keeping(self, wanted: Sequence[str]) -> "_Term":
        """Summed over the other labels."""
        axes = tuple(i for i, label in enumerate(self.labels) if label not in wanted)
        values = self.values.sum(axes) if axes else self.values
        return _Term(values, [label for label in self.labels if label in wanted])


@operation("einsum")
def einsum(*arguments: Any, optimize: Any = False) -> Any:
    """The order of the products is always NumPy's greedy one, whatever ``optimize`` says."""
    subscripts, *given = arguments if isinstance(arguments[0], str) else _spelled(arguments)
    operands = [x if isinstance(x, EncryptedArray) else np.asarray(operand(x)) for x in given]
    blanks = [np.broadcast_to(0.0, x.shape) for x in operands]
    (_, *path), _ = np.einsum_path(subscripts, *blanks, optimize=("greedy", 1 << 62))
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = [_Term(x, _labels(s, x.ndim)) for s, x in zip(left.split(","), operands, strict=True)]
    every = [label for term in terms for label in term.labels]
    unnamed = len({label for label in every if label.isdigit()})
    if not arrow:
        right = "..." + "".join(sorted(x for x in every if x.isalpha() and every.count(x) == 1))
    result = _labels(right, unnamed + len(right.replace("...", "")))
    terms = [_squeezed(_diagonal(term)) for term in terms]
    for step in path:
        chosen = [terms.pop(i) for i in sorted(step, reverse=True)]
        needed = [*result, *(label for term in terms for label in term.labels)]
        terms.append(functools.reduce(functools.partial(_product, needed), chosen))
    return terms[0].keeping(result).ordered(result)


def _spelled(arguments: Sequence[Any]) -> list[Any]:
    """From the form ``a, [0, 1], b, [1, 2], [0, 2]``."""

    def text(numbers: Sequence[Any]) -> str:
        return "".join("..." if n is ... else _LETTERS[n] for n in numbers)

    result = "->" + text(arguments[-1]) if len(arguments) % 2 else ""
    return [",".join(map(text, arguments[1::2])) + result, *arguments[:-1:2]]


def _labels(text: str, ndim: int) -> list[str]:
    before, ellipsis, after = text.partition("...")
    unnamed = range(ndim - len(before + after) if ellipsis else 0, 0, -1)
    return [*before, *map(str, unnamed), *after]


def _diagonal(term: _Term) -> _Term:
    values, labels = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            pair = first, labels.index(label, first + 1)
            values = np.diagonal(values, 0, *pair)
            labels = [*(x for i, x in enumerate(labels) if i not in pair), label]
    return _Term(values, labels)


def _squeezed(term: _Term) -> _Term:
    """Axes of length 1 broadcast, as if they were not there."""
    labels = [label for label, n in zip(term.labels, term.values.shape, strict=True) if n > 1]
    return _Term(term.values.squeeze(), labels)


def _product(needed: Sequence[str], a: _Term, b: _Term) -> _Term:
    a, b = a.keeping([*needed, *b.labels]), b.keeping([*needed, *a.labels])
    inner = [label for label in a.labels if label not in needed]
    batch = [label for label in a.labels if label in b.labels and label in needed]
    rows, columns = ([x for x in p.labels if x not in q.labels] for p, q in [(a, b), (b, a)])
    labels = batch + rows + columns
    if not inner:
        return _Term(a.ordered(labels) * b.ordered(labels), labels)
    lengths = dict(zip(a.labels + b.labels, a.values.shape + b.values.shape, strict=True))
    outer, n = [lengths[x] for x in batch], math.prod(lengths[x] for x in inner)
    left = a.ordered(batch + rows + inner).reshape(*outer, -1, n)
    right = b.ordered(batch + inner + columns).reshape(*outer, n, -1)
    return _Term((left @ right).reshape([lengths[x] for x in labels]), labels)
