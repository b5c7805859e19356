"""Large convolutions, with channels in the lowest bits of a slot and a whole image in each vector.

Spare rows and columns of zeros stand in for the padding, so a convolution treats all pixels alike.
Its diagonals are then periodic: they are stored short, and multiplied as GEMMs. The next level
picks the true pixels out of the frame, and with it come the stride, the bias and any shortcut.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...ckks.layout import slots_for
from ..contraction import Contraction, Convolution, Weight, collapsed, convolution, grid
from ..graph import Node, View
from ..placement import Placement, Shape
from .pending import Fusion, Pending

# Whole diagonals that one convolution would take otherwise.
_MANY, _TOO_MANY = 512, 2048


class _Axis(NamedTuple):
    """Result i reads the elements stride * i + offsets."""

    length: int
    stride: int
    offsets: Array
    results: int

    def in_phases(self) -> _Axis:
        """Of the tensor that has a channel for each remainder of the stride."""
        return _Axis(-(-self.length // self.stride), 1, self.offsets // self.stride, self.results)

    @property
    def frame(self) -> int:
        last = self.stride * (self.results - 1)
        before, end = max(-int(self.offsets.min()), 0), last + max(int(self.offsets.max()), 0) + 1
        return slots_for(max(self.length + before, end))


def _axes(node: Node) -> list[_Axis]:
    """Of a dense convolution of an image, and else none."""
    detail, axes = node.detail, []
    if (
        not isinstance(detail, Convolution)
        or len(node.shape) != 4
        or detail.members == 1 < detail.groups
    ):
        return []
    for taps, length in zip(detail.taps, detail.source_shape[2:], strict=True):
        stride = int(taps[1, 0] - taps[0, 0]) if len(taps) > 1 else 1
        if stride < 1 or (np.diff(taps, axis=0) != stride).any():
            return []
        axes.append(_Axis(length, stride, taps[0], len(taps)))
    return axes


def _reads_an_input(x: Node) -> bool:
    return x.op == "input" or (
        x.op in ("plus", "times", "rearrange") and _reads_an_input(x.operands[0])
    )


def _only_picks(node: Node) -> bool:
    return node.op == "linear" and not node.detail.weights and math.prod(node.detail.summed) == 1


def _framed_axes(node: Node) -> list[_Axis]:
    """The client splits an input into phases, which makes its image smaller."""
    return [a.in_phases() if _reads_an_input(node.operands[0]) else a for a in _axes(node)]


class Images:
    def __init__(self, nodes: Sequence[Node], slots: int) -> None:
        self._slots, self._frames = slots, dict[Shape, Shape]()
        self._layers: list[Node] = []
        self._picked = defaultdict[Node, float](float)
        for node in nodes:
            for x in node.operands:
                self._picked[x] += math.prod(node.shape) if _only_picks(node) else math.inf
            axes = _framed_axes(node) if node.op == "linear" else []
            size = tuple(axis.length for axis in axes)
            frame = tuple(map(max, (axis.frame for axis in axes), self._frame(size)))
            if axes and math.prod(frame) <= slots:
                self._frames[size] = frame
                self._layers.append(node)

    def __contains__(self, node: Node) -> bool:
        return node in self._layers

    def is_shared_out(self, x: Node) -> bool:
        """Whether its readers only pick its elements, no more than it has, as pooling's may."""
        return self._picked[x] <= math.prod(x.shape)

    def pay(self, may_deepen: bool) -> bool:
        """For each convolution they take another level, and maybe vectors with room to spare."""
        most = 0.0
        for node in self._layers:
            weights, (_, channels, *size) = node.detail.weights[0].tensor, node.operands[0].shape
            together = max(min(self._slots // math.prod(map(slots_for, size)), channels), 1)
            most = max(most, weights.size / together)
        is_free = all(frame == tuple(map(slots_for, size)) for size, frame in self._frames.items())
        return may_deepen and most > (_MANY if is_free else _TOO_MANY)

    def _frame(self, size: Shape) -> Shape:
        return self._frames.get(size, tuple(map(slots_for, size)))

    def placement(self, shape: Shape) -> Placement | None:
        if len(shape) != 4 or math.prod(frame := self._frame(shape[2:])) > self._slots:
            return None
        width = self._slots // math.prod(frame)
        fields = 0, self._channels(width), (frame[0] - 1) * frame[1] * width, (frame[1] - 1) * width
        return Placement.of_fields(shape, fields, self._slots)

    def _channels(self, width: int) -> int:
        return width - 1 | ((1 << 32) - 1) * self._slots

    def _flat(self, channels: int, pixels: int) -> Placement:
        fields = 0, self._channels(width := self._slots // pixels), (pixels - 1) * width
        return Placement.of_fields((1, channels, pixels), fields, self._slots)

    def convolved(self, fusion: Fusion, x: Pending, node: Node) -> Pending:
        if y := self._from_patches(fusion, x, node):
            return y
        detail, own, (down, across) = node.detail, _axes(node), _framed_axes(node)
        phases = [a.stride // b.stride for a, b in zip(own, (down, across), strict=True)]
        if math.prod(phases) > 1:
            x = _in_phases(fusion, x, phases)
        source, scale, gains = self._in_its_frame(fusion, x)
        height, width = self._frame(x.shape[2:])
        flat = self._flat(x.shape[1], pixels := height * width)
        source = fusion.node("view", [source], flat.shape, View(flat))

        kernel = detail.weights[0].tensor
        item, output, pixel, member, i, j = grid((1, len(kernel), pixels, *kernel.shape[1:]))
        channel = collapsed(output // (len(kernel) // detail.groups) * detail.members) + member
        for axis, count, tap in zip(own, phases, (i, j), strict=True):
            channel = collapsed(channel * count + axis.offsets[tap] % count)
        index = item, channel, (pixel + down.offsets[i] * width + across.offsets[j]) % pixels
        weight, result = Weight(kernel, (output, member, i, j)), self._flat(len(kernel), pixels)
        weights = weight, *(Weight(each, (channel,)) for each in gains)
        term = Contraction(flat.shape, result.shape, kernel.shape[1:], index, (), weights)
        whole = fusion.made(
            Pending(result.shape, [(source, term)], np.zeros(())), None, placement=result
        )

        item, output, i, j = grid(node.shape)
        picks = item, output, i * down.stride * width + j * across.stride
        if placement := self.placement(node.shape):
            fusion.followers[whole] = placement
        return Pending(
            node.shape,
            [(whole, Contraction(result.shape, node.shape, (), picks, gain=scale))],
            np.zeros(()),
        )

    def _from_patches(self, fusion: Fusion, x: Pending, node: Node) -> Pending | None:
        """An input's patches as channels, if they fit one vector. No pixel is then left to pick."""
        kernel, result = node.detail.weights[0].tensor, self.placement(node.shape)
        placement = self.placement(shape := (1, kernel[0].size, *node.shape[2:]))
        is_input = all(source.op == "input" and not term.summed for source, term in x.terms)
        if not (is_input and result and placement) or placement.vectors * node.detail.groups > 1:
            return None
        item, channel, i, j = grid(shape)
        member, *taps = np.unravel_index(channel, kernel.shape[1:])
        places = [own[at, tap] for own, at, tap in zip(node.detail.taps, (i, j), taps, strict=True)]
        index = [p.clip(0, n - 1) for p, n in zip(places, x.shape[2:], strict=True)]
        valid = tuple(p == q for p, q in zip(places, index, strict=True) if (p != q).any())
        patches = fusion.mapped(x, Contraction(x.shape, shape, (), (item, member, *index), valid))
        patches.terms = [fusion.gathered(*pair, placement) for pair in patches.terms]
        fusion.followers |= {source: result for source, _ in patches.terms}
        return fusion.mapped(patches, convolution(shape, kernel.reshape(len(kernel), -1), {}, 1))

    def _in_its_frame(self, fusion: Fusion, x: Pending) -> tuple[Node, float, list[Array]]:
        """With its scale, and any gains of its channels. Later readers start from there too."""
        placement, ((source, term), *others) = self.placement(x.shape), x.terms
        if (
            not others
            and not x.bias.any()
            and fusion.clean_placement(source) == placement
            and _scales_channels(term)
        ):
            return source, term.gain.real, [w.tensor for w in term.weights]
        if not (x.held and fusion.clean_placement(x.held[0]) == placement):
            scale = x.held[1] if x.held else fusion.scale(x)
            x.held = fusion.made(x, scale, placement=placement), scale
        return *fusion.held(fusion.settled(x)), []


def _scales_channels(term: Contraction) -> bool:
    """Whether that is all that it does."""
    own = grid(term.shape)
    return (
        (term.source_shape, term.summed, term.valid) == (term.shape, (), ())
        and all(map(np.array_equal, term.index, own))
        and all(len(w.index) == 1 and np.array_equal(w.index[0], own[1]) for w in term.weights)
    )


def _in_phases(fusion: Fusion, x: Pending, phases: Sequence[int]) -> Pending:
    (_, channels, *size), count = x.shape, math.prod(phases)
    shape = 1, channels * count, *(-(-n // s) for n, s in zip(size, phases, strict=True))
    item, channel, i, j = grid(shape)
    places = i * phases[0] + channel % count // phases[1], j * phases[1] + channel % phases[1]
    index = (
        item,
        channel // count,
        *(np.minimum(p, n - 1) for p, n in zip(places, size, strict=True)),
    )
    valid = tuple(p < n for p, n in zip(places, size, strict=True) if (p >= n).any())
    y = fusion.mapped(x, Contraction(x.shape, shape, (), index, valid))
    y.observed = x.observed
    return y
