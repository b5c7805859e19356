"""RNN, GRU and LSTM, unrolled."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...backend import Array
from ...compiler import graph
from ...compiler.graph import Node, Operand
from .activations import ACTIVATIONS
from .products import plus, product, times, viewed
from .steps import one_of, require

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def recurrent(op: str) -> Callable[..., list[Any]]:
    def handler(
        x: Operand,
        weights: Any,
        recurrences: Any,
        biases: Any = None,
        lengths: Any = None,
        hidden: Operand = None,
        cell: Operand = None,
        /,
        peepholes: Array = None,
        *,
        direction: str,
        hidden_size: int = 0,  # as in the weights
        activations: Sequence[str] = (),
        layout: int = 0,
        linear_before_reset: int = 0,
        input_forget: int = 0,
    ) -> list[Any]:
        is_plain = Node not in map(type, (weights, recurrences, biases, lengths))
        require(isinstance(x, Node) and is_plain, "it has computed weights, or a plain sequence")
        require(peepholes is None, "it has peepholes")
        one_of("input_forget", input_forget, 0)
        one_of("direction", direction, "forward", "reverse", "bidirectional")
        count, size, usual = len(weights), recurrences.shape[-1], _USUAL[op]
        for name in (names := activations or usual * count):
            one_of("activation", name, "Relu", "Sigmoid", "Tanh")
        zeros = np.zeros((count, x.shape[1 - layout], size))
        first = [zeros if s is None else _swapped(s, layout) for s in (hidden, cell)]
        x = _swapped(x, layout)
        require(lengths is None or np.all(lengths == x.shape[0]), "its sequences differ in length")
        biases = np.zeros((count, 2 * _GATES[op] * size)) if biases is None else biases
        sequences, lasts = [], []
        for d in range(count):
            own = _Cell(recurrences[d], biases[d], names[d * len(usual) :], linear_before_reset)
            inputs = graph.add(graph.matmul(x, weights[d].T), np.split(biases[d], 2)[0])
            states, order = [_row(s, d) for s in first], -1 if d or direction == "reverse" else 1
            results = []
            for t in range(x.shape[0])[::order]:
                states = getattr(own, op.lower())(_row(inputs, t), *states)
                results.append(states[0])
            sequences.append(_stacked(results[::order], 0))
            lasts.append(states)
        y = _stacked(sequences, 1)
        y = viewed(y, lambda a: a.transpose(2, 0, 1, 3)) if layout else y
        return [y, *(_stacked(each, layout) for each in zip(*lasts, strict=True))]

    return handler


def _swapped(x: Operand, layout: int) -> Any:
    return viewed(x, lambda a: a.swapaxes(0, layout))


def _row(x: Operand, i: int) -> Any:
    return viewed(x, lambda a: a[i])


def _stacked(parts: Sequence[Node], axis: int) -> Node:
    parts = [viewed(x, lambda a: np.expand_dims(a, axis)) for x in parts]
    return graph.concatenate(parts, axis) if len(parts) > 1 else parts[0]


class _Cell:
    """Each step takes the input's share of the gates and the states, and gives the new states."""

    def __init__(self, matrix: Array, biases: Array, names: Sequence[str], linear: int) -> None:
        self._size, self._names, self._linear = matrix.shape[1], names, linear
        self._matrices = matrix.reshape(-1, self._size, self._size)
        self._biases = np.split(biases, 2)[1].reshape(-1, self._size)

    def _applied(self, which: int, x: Node) -> Node:
        return graph.activation(x, ACTIVATIONS.get(self._names[which]))

    def _share(self, x: Node, gate: int) -> Any:
        return viewed(x, lambda a: a[:, gate * self._size : (gate + 1) * self._size])

    def _recurrence(self, h: Operand, gate: int) -> Any:
        return plus(product(h, self._matrices[gate].T), self._biases[gate])

    def _gate(self, x: Node, h: Operand, gate: int, which: int = 0) -> Node:
        return self._applied(which, plus(self._share(x, gate), self._recurrence(h, gate)))

    def rnn(self, x: Node, h: Operand, *_: Operand) -> list[Node]:
        return [self._gate(x, h, 0)]

    def gru(self, x: Node, h: Operand, *_: Operand) -> list[Node]:
        update, reset = self._gate(x, h, 0), self._gate(x, h, 1)
        if self._linear:
            new = self._applied(1, plus(self._share(x, 2), times(reset, self._recurrence(h, 2))))
        else:
            new = self._gate(x, times(reset, h) if _is_something(h) else h, 2, 1)
        return [graph.add(new, times(update, graph.subtract(h, new)))]

    def lstm(self, x: Node, h: Operand, c: Operand) -> list[Node]:
        new = times(self._gate(x, h, 0), self._gate(x, h, 3, 1))
        c = plus(new, times(self._gate(x, h, 2), c)) if _is_something(c) else new
        return [times(self._gate(x, h, 1), self._applied(2, c)), c]


def _is_something(state: Operand) -> bool:
    return isinstance(state, Node) or bool(state.any())
