"""From recorded calls to a graph with memory of its own."""

from typing import Any

import numpy as np

from ..base import Backend, fresh_seed
from ..calls import Call
from ..protocol import Array
from .arena import offsets_in_arena
from .batching import batched
from .ordering import reordered
from .slicing import sliced
from .streams import in_one_stream, in_streams
from .tape import Buffer, View


class Graph:
    """Write the inputs, launch, and copy the outputs, all within one ``with backend:``."""

    def __init__(
        self,
        backend: Backend,
        calls: list[Call],
        inputs: list[View],
        outputs: list[Any],
        scheduled: bool,
    ) -> None:
        # Samplers come first and stay outside the capture, so that each launch draws new seeds.
        samplers, calls = (
            [call for call in calls if ("seed" in call.arguments) == draws]
            for draws in (True, False)
        )
        drawn = [call.out for call in samplers]
        if scheduled:
            calls = batched(calls, backend.scratch_bytes)
            calls = [call.mapped(_at_home) for call in calls]
            calls = reordered(sliced(calls, _buffers([*inputs, *drawn, *outputs])))
        launches = in_streams(calls) if scheduled else in_one_stream(calls)
        offsets, size = offsets_in_arena(launches, _buffers([*inputs, *drawn]), _buffers(outputs))
        self._backend, self._arena = backend, backend.arena(size)

        def concrete(x: Any) -> Array:
            if not isinstance(x := _at_home(x), View):
                return x
            _, items, parts, n = x.buffer.shape
            offset = offsets[x.buffer] + 4 * n * ((x.limb * items + x.item) * parts + x.part)
            if len(x.shape) == 2:
                return backend.alias(self._arena, offset, x.shape, np.float64, (8 * n, 8))
            strides = 4 * n * parts * items, 4 * n * parts * x.step, 4 * n, 4
            return backend.alias(self._arena, offset, x.shape, np.uint32, strides)

        self.inputs, self.outputs = list(map(concrete, inputs)), list(map(concrete, outputs))
        self._samplers = [call.mapped(concrete) for call in samplers]
        self.launches = [launch._replace(call=launch.call.mapped(concrete)) for launch in launches]
        self._captured = backend.capture(self.launches)

    def launch(self) -> None:
        kernels = self._backend.kernels
        for kernel, arguments in self._samplers:
            Call(kernel, arguments | {"seed": fresh_seed()}).run(kernels)
        if self._backend.is_profiled:
            for launch in self.launches:
                launch.call.run(kernels)
        else:
            self._captured()


def _at_home(x: Any) -> Any:
    return x.at_home() if isinstance(x, View) else x


def _buffers(arrays: list[Any]) -> list[Buffer]:
    return [x.at_home().buffer for x in arrays if isinstance(x, View)]
