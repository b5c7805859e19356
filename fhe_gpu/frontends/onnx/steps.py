"""One node of an ONNX graph, checked against the definition of its operator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ...backend import Array

OLDEST_OPSET, NEWEST_OPSET = 7, 29


class Step:
    """``version`` is the opset in which its operator last changed.

    Raises:
        NotImplementedError: it is not a standard operator of a known opset.
    """

    def __init__(self, proto: Any, opset: int) -> None:
        self._proto, self._opset, self.op = proto, opset, str(proto.op_type)
        if proto.domain not in ("", "ai.onnx"):
            raise NotImplementedError(f"it is of the domain {proto.domain!r}, not a standard one")
        known = onnx.defs.onnx_opset_version()
        if opset > known:
            raise NotImplementedError(f"its opset is {opset}, and this onnx package knows {known}")
        if not onnx.defs.has(self.op, opset):
            raise NotImplementedError(f"opset {opset} has no such operator")
        schema = onnx.defs.get_schema(self.op, opset)
        self.version: int = schema.since_version
        later = onnx.defs.get_schema(self.op, max(opset, OLDEST_OPSET)).since_version
        if not later <= self.version <= NEWEST_OPSET:
            raise NotImplementedError(
                f"its form in opset {opset} is not supported, only those of opsets {OLDEST_OPSET} "
                f"to {NEWEST_OPSET}, to which onnx.version_converter converts"
            )
        if unknown := [x.name for x in proto.attribute if x.name not in schema.attributes]:
            raise NotImplementedError(f"it has no attribute {unknown[0]!r} in opset {opset}")
        if not schema.min_input <= len(proto.input) <= schema.max_input:
            raise NotImplementedError(
                f"it does not take {len(proto.input)} inputs in opset {opset}"
            )
        self.input_names = [x.name for x in schema.inputs]
        defaults = {
            k: x.default_value for k, x in schema.attributes.items() if x.default_value.name
        }
        given = defaults | {x.name: x for x in proto.attribute}
        self.attributes = {k: _plain(onnx.helper.get_attribute_value(x)) for k, x in given.items()}

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """In the clear, by the onnx package's reference implementation."""
        if self.op == "Constant" and "value" in self.attributes:
            return [self.attributes["value"]]
        if self.op in ("Squeeze", "Unsqueeze") and "axes" in self.attributes:
            # Before opset 13, the reference takes the axes one after another, which is wrong.
            how: Any = np.squeeze if self.op == "Squeeze" else np.expand_dims
            return [how(inputs[0], tuple(self.attributes["axes"]))]
        if self.op.endswith(("Softmax", "Hardmax")) and self.version < 13:
            is_last = self.attributes["axis"] in (-1, inputs[0].ndim - 1)
            require(is_last, "it works on several axes of a constant")  # the reference takes one
        node = onnx.NodeProto()
        node.CopyFrom(self._proto)
        node.domain = ""
        # One tensor may be two of its inputs, and stand for other values in each.
        node.input[:] = [f"input {i}" * (x is not None) for i, x in enumerate(inputs)]
        node.output[:] = [f"output {i}" for i in range(len(node.output))]
        feeds = {name: x for name, x in zip(node.input, inputs, strict=True) if name}
        ins, outs = [
            [onnx.ValueInfoProto(name=x) for x in each if x] for each in (feeds, node.output)
        ]
        alone = onnx.helper.make_graph([node], "step", ins, outs)
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(alone, opsets={"": self._opset}).run(None, feeds)
        return [x if isinstance(x, list) else np.asarray(x) for x in results]


def array_of(tensor: Any) -> Array:
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ValueError(
            f"the tensor {tensor.name!r} is in a file of external data that was not loaded. Pass "
            "the model's path, or load it with load_external_data=True."
        )
    return onnx.numpy_helper.to_array(tensor)


def kind_of(dtype: Any) -> str:
    """Types such as bfloat16 have no kind in NumPy."""
    name = np.dtype(dtype).name
    if kinds := [kind for word, kind in _KINDS.items() if word in name]:
        return kinds[0]
    raise NotImplementedError(f"it has values of the type {name}")


_KINDS: Mapping[str, str] = {"bool": "b", "int": "i", "float": "f"}


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return array_of(value)
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.decode() if isinstance(value, bytes) else value


def require(holds: object, reason: str) -> None:
    if not holds:
        raise NotImplementedError(reason)


def one_of(name: str, value: Any, *known: Any) -> None:
    require(value in known, f"its {name} is {value!r}")
