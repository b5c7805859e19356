"""Each ONNX operator that is claimed, against the onnx package's own node tests."""

import importlib
import pkgutil
import re
import warnings
from collections import defaultdict

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx.backend.test.case import node as node_tests  # noqa: E402

from docs.operators import onnx_groups  # noqa: E402
from fhe_gpu.compiler import clear  # noqa: E402
from fhe_gpu.frontends.models import Traced  # noqa: E402
from fhe_gpu.frontends.onnx.following import Follower  # noqa: E402
from fhe_gpu.frontends.onnx.model import outputs_of  # noqa: E402
from fhe_gpu.frontends.onnx.steps import NEWEST_OPSET, kind_of  # noqa: E402

CLAIMED = sorted({op for group in onnx_groups().values() for op in group})
# Every other form in the package's tests must work.
REFUSED = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div"], r"u?int(8|16), which may wrap|uint\d+, which"),
    **dict.fromkeys(["Less", "LessOrEqual", "Greater", "GreaterOrEqual"], "it is not supported"),
    **dict.fromkeys(["Gather", "GatherElements"], "gives the id -"),
    **dict.fromkeys(["ScatterND", "ScatterElements"], "its reduction is|whole numbers"),
    **dict.fromkeys(["MaxPool", "ReduceMax", "ReduceMin"], "whole numbers"),
    **dict.fromkeys(["BatchNormalization", "Dropout"], "training mode"),
    "Attention": "a cache|softcap|neither its queries|sliding window",
    "ConvTranspose": "three-dimensional",
    "LSTM": "peepholes",
    "Pad": "crops all",
    "Pow": "whole numbers|not one plain number",
    "Resize": "tf_crop_and_resize",
}
FIRST_OUTPUT_ONLY = "Attention", "Dropout", "LayerNormalization", "MaxPool"
# Zero divided by zero, which calibration refuses; and a number that float32 rounds to -1.
NOT_FINITE = (
    "nan_robustness|mode3_softmax_precision|fully_?masked|l2normalization_axis_0"
    "|near_negative_one_float64"
)
# It counts what a last window sticks out as padding. PyTorch and onnxruntime do not.
DISPUTED = "count_include_pad_is_1_ceil_mode_is_True"
# Those that may take more inputs than the first from the model's input.
VARIABLE = dict.fromkeys(
    """Add And Attention Concat Div Einsum Equal Gemm Greater GreaterOrEqual Less LessOrEqual MatMul
    Max Mean Min Mul Or Sub Sum Where Xor""".split(),  # noqa: SIM905
    (0, 1, 2),
) | {"ScatterND": (0, 2), "ScatterElements": (0, 2)}


@pytest.fixture(scope="module")
def cases():
    """A module makes its cases when it is imported, and all of them would take long."""
    wanted = {op.lower() for op in CLAIMED}
    wanted |= {"batchnorm", "instancenorm", "greaterequal", "lessequal"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(node_tests.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{node_tests.__name__}.{module.name}")
    found = defaultdict(list)
    for case in node_tests._NodeTestCases:
        (first, *others), opset = case.model.graph.node, case.model.opset_import[0].version
        if not others and "expanded" not in case.name and opset <= NEWEST_OPSET:
            found[first.op_type].append(case)
    return found


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if type(x) is onnx.TensorProto else x for x in values]


def is_usual(x):
    """Encrypted values are finite numbers, and tensors of them are not empty."""
    return (
        isinstance(x, np.ndarray | np.generic)
        and x.dtype.kind in "fiub"
        and x.dtype.isbuiltin == 1
        and x.size
        and not np.isnan(x).any()
    )


def followed(model, inputs, variable):
    follower, given, arguments = Follower(model.opset_import[0].version), {}, {}
    for i, (info, x) in enumerate(zip(model.graph.input, inputs, strict=True)):
        given[info.name] = np.asarray(x)
        if i in variable:
            own, arguments[info.name] = clear.argument(info.name, x.shape, kind_of(x.dtype)), x
            given[info.name] = follower.node_of(own) if own.kind == "f" else own
    results = follower.run(model.graph, given)
    results = map(follower.node_of, results[0] if isinstance(results[0], list) else results)
    return [
        y if isinstance(y, np.ndarray) else outputs_of(Traced([], [], [y]), arguments)[0]
        for y in results
    ]


@pytest.mark.parametrize("op", CLAIMED)
def test_the_node_tests_of_the_onnx_package(cases, op):
    passed = 0
    for case in cases[op]:
        inputs, expected = map(arrays, case.data_sets[0])
        expected = expected[0] if op == "SplitToSequence" else expected
        if re.search(f"{NOT_FINITE}|{DISPUTED}", case.name):
            continue
        if op in FIRST_OUTPUT_ONLY:
            del case.model.graph.output[1:], expected[1:]
        if op.startswith("Cast") and {x.dtype.char for x in inputs + expected} <= {*"efd"}:
            inputs, expected = (
                [np.where(abs(x) < 1e4, x, 0) for x in xs] for xs in (inputs, expected)
            )
        several = VARIABLE.get(op, (0,))
        choices = {several, *((i,) for i in several if i < len(inputs))}
        choices |= {(1,)} if op in ("Gather", "GatherElements") else set()
        for variable in sorted(choices):
            own = [x for i, x in enumerate(inputs) if i in variable]
            if not all(map(is_usual, own + expected)) or not all(np.isfinite(x).all() for x in own):
                continue
            try:
                found = followed(case.model, inputs, variable)
            except ValueError as error:
                assert re.search(REFUSED.get(op, "nothing is refused"), str(error)), case.name
                continue
            for y, wanted in zip(found, expected, strict=True):
                assert y.shape == wanted.shape, case.name
                share = 4e-3 if wanted.dtype == np.float16 else 2e-5
                share = 2e-4 if "starts_on_pad" in case.name else share  # it lists four digits
                floor = share * abs(wanted.astype(float)).max()
                np.testing.assert_allclose(y, wanted, 0, floor, err_msg=case.name)
            passed += 1
    assert passed
