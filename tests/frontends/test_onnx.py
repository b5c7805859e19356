"""ONNX models through fhe.compile, against onnxruntime."""

import io
import itertools
import subprocess
import sys

import numpy as np
import pytest
from support import insecure, precision_bits

import fhe_gpu as fhe

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

from fhe_gpu.frontends.onnx.model import model_of, outputs_of  # noqa: E402


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def parsed(text, opset=18, functions="", **weights):
    imports = f'["": {opset}, "own": 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 9, opset_import: {imports}> g {text} {functions}"
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def runtime(model, **samples):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, samples)


def check_in_the_clear(model, **samples):
    traced = model_of(model, samples).traced(len(next(iter(samples.values()))))
    for found, wanted in zip(outputs_of(traced, samples), runtime(model, **samples), strict=True):
        assert found.shape == wanted.shape, onnx.printer.to_text(model.graph.node[0])
        assert abs(found - wanted).max() <= 2e-5 * abs(wanted).max(), model.graph.node


def classifier(batch="N"):
    return parsed(
        f"""(float[{batch}, 2, 8, 8] image) => (float[{batch}, 5] scores) {{
            a = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (image, kernel, bias)
            b = Sigmoid(a)
            c = Mul(a, b)
            d = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (c)
            shape = Shape(d)
            count = Gather(shape, first)
            flat = Concat <axis = 0> (count, rest)
            e = Reshape(d, flat)
            scores = Gemm <transB = 1> (e, matrix)
        }}""",
        kernel=normal(4, 2, 3, 3) / 4,
        bias=normal(4),
        matrix=normal(5, 16) / 4,
        first=[0],
        rest=[-1],
    )


IMAGES = normal(16, 2, 8, 8)


@pytest.mark.parametrize(("batch", "pack"), [("N", 1), (1, 4)])
def test_a_file_with_external_data_runs_encrypted(device, tmp_path, batch, pack):
    path = tmp_path / "model.onnx"
    onnx.save(classifier(batch), path, save_as_external_data=True, size_threshold=0)
    fhe.compile(path, IMAGES, pack=pack, parameters=insecure(10)).save(tmp_path / "net.fhe")
    net = fhe.load(tmp_path / "net.fhe", allow_insecure=True)
    ctx = fhe.Context(net.parameters, device)
    found = ctx.keygen(net).decrypt(net(net.encrypt(ctx, IMAGES[:3])))
    assert precision_bits(found, runtime(classifier(), image=IMAGES[:3])[0]) > 8


def test_it_needs_no_pytorch(tmp_path):
    model = parsed("(float[N, 3] x) => (float[N, 3] y) { y = Neg(x) }")
    onnx.save(model, tmp_path / "model.onnx")
    code = """
import sys, numpy, fhe_gpu
sys.modules["torch"] = sys.modules["onnxruntime"] = None
net = fhe_gpu.compile(sys.argv[1], numpy.eye(3), parameters=fhe_gpu.Parameters(1))
assert abs(net.simulate(numpy.eye(3)) + numpy.eye(3)).max() < 1e-4"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.onnx"], check=True)


def test_ids_and_several_outputs_survive_a_file(device, tmp_path):
    model = parsed(
        """(int64[N, 3] ids, float[N, 4] x) => (float[N, 4] y, float[N, 3, 4] rows) {
            rows = Gather(table, ids)
            by_token = Transpose <perm = [1, 0, 2]> (rows)
            products = Mul(by_token, x)
            y = ReduceMean <keepdims = 0> (products, first)
            unused = Sign(products)
        }""",
        table=normal(9, 4),
        first=[0],
    )
    ids, x = np.random.default_rng(0).integers(0, 9, (8, 3)), normal(8, 4)
    fhe.compile(model, (ids, x), parameters=insecure(4)).save(tmp_path / "net.fhe")
    net = fhe.load(tmp_path / "net.fhe", allow_insecure=True)
    ctx = fhe.Context(net.parameters, device)
    found = ctx.keygen(net).decrypt(net(*net.encrypt(ctx, ids[:2], x[:2])))
    assert list(found) == ["y", "rows"]
    for own, wanted in zip(found.values(), runtime(model, ids=ids[:2], x=x[:2]), strict=True):
        assert precision_bits(own, wanted) > 16


def one_node(op, opset, inputs, weights, **attributes):
    model = parsed("(float[N, 4, H, W] x) => (float[] y) { y = Identity(x) }", opset, **weights)
    given = {name: value for name, value in attributes.items() if value is not None}
    model.graph.node[0].CopyFrom(onnx.helper.make_node(op, inputs, ["y"], **given))
    return model


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "AveragePool", "MaxPool"])
def test_random_windows(op):
    random = np.random.default_rng(0)
    for _ in range(25):
        kernel, strides = random.integers(2, 5, 2), random.integers(1, 3, 2)
        settings = {"kernel_shape": kernel.tolist(), "strides": strides.tolist()}
        if auto_pad := random.choice(["", "", "SAME_UPPER", "SAME_LOWER", "VALID"]):
            settings["auto_pad"] = auto_pad
        else:
            settings["pads"] = random.integers(0, np.tile(kernel, 2)).tolist()
            settings["dilations"] = random.integers(1, 3, 2).tolist()
            settings["ceil_mode"] = int(random.integers(2)) if "Pool" in op else None
        if op == "AveragePool":
            settings["count_include_pad"] = int(random.integers(2))
        if op == "ConvTranspose" and "SAME" not in auto_pad:
            settings["output_padding"] = random.integers(0, strides).tolist()
        weights = {"w": normal(4, 2, *kernel), "b": normal(4)} if "Conv" in op else {}
        model = one_node(op, 19, ["x", *weights], weights, group=2 if weights else None, **settings)
        check_in_the_clear(model, x=normal(2, 4, *random.integers(7, 11, 2)))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_in_each_opset(mode):
    x = normal(2, 4, 6, 7)
    for scales in np.float32([[1, 1, 2, 1.7], [1, 1, 0.6, 0.5]]):
        weights = {"scales": scales, "sizes": [2, 4, *np.int64(scales[2:] * 8)]}
        for opset, op in [(9, "Upsample"), (10, "Resize")] * (mode != "cubic"):
            if op == "Resize" or scales.min() >= 1:
                check_in_the_clear(one_node(op, opset, ["x", "scales"], weights, mode=mode), x=x)
        for places, inputs in itertools.product(
            ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"],
            [["x", "", "scales"], ["x", "", "", "sizes"]],
        ):
            settings = {"mode": mode, "coordinate_transformation_mode": places, "axes": [2, 3]}
            last = {name: own[2:] for name, own in weights.items()}
            check_in_the_clear(one_node("Resize", 19, inputs, last, **settings), x=x)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax <axis = 2> (x)"),
        (7, "y = Clip <max = 0.5> (x)"),
        (7, "y = Pad <pads = [0, 0, 1, -1, 0, 2, 0, 1], value = 2.0> (x)"),
        (9, "y = Slice <starts = [1, -3], ends = [3, 99], axes = [1, 3]> (x)"),
        (11, "a, y = Split <axis = -1, split = [1, 4]> (x)"),
        (11, "a = Unsqueeze <axes = [4, 1]> (x) y = Squeeze <axes = [-2]> (a)"),
        (11, "y = ReduceL2 <axes = [-1, 1], keepdims = 0> (x)"),
        (7, "y = Dropout <ratio = 0.3> (x)"),
        (12, 'y = Einsum <equation = "ncij,ndij,c->ndc"> (x, x, w)'),
        (18, "y = GroupNormalization <num_groups = 2> (x, pair, pair)"),
        (18, "a = Slice(x, two, two, two) y = Concat <axis = 2> (a, x, x)"),
        (18, "y = own.Twice(x)"),
        (18, "s = SplitToSequence <axis = 3> (x) i = Size(pair) y = SequenceAt(s, i)"),
        (
            18,
            """s = Shape <start = 1, end = 2> (x) c = Greater(s, two)
            z = If (c) <then_branch = a () => (float[] t) { t = Tanh(x) },
                        else_branch = b () => (float[] e) { e = Sign(x) }>
            y = Neg(z)""",
        ),
    ],
)
def test_older_forms_functions_and_branches(opset, body):
    twice = '<domain: "own", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }'
    text = f"(float[N, 4, 3, 5] x) => (float[] y) {{ {body} }}"
    model = parsed(text, opset, twice * ("own" in body), w=normal(4), pair=normal(2), two=[2])
    check_in_the_clear(model, x=normal(2, 4, 3, 5))


def test_the_client_computes_positions_and_gets_no_weights_but_tables():
    model = parsed(
        """(int32[N, 4] ids) => (float[N, 5, 3] y) {
            is_padding = Equal(ids, zero)
            is_kept = Not(is_padding)
            kept = Cast <to = 6> (is_kept)
            counts = CumSum(kept, one)
            places = Mul(counts, kept)
            first = Slice(ids, start, end, end)
            joined = Concat <axis = 1> (first, places)
            rows = Gather(table, joined)
            y = Add(rows, secret)
        }""",
        **{"zero": np.int32(0), "one": 1, "start": [0], "end": [1]},
        **{"table": normal(5, 3), "secret": normal(3)},
    )
    ids = np.random.default_rng(0).integers(0, 5, (6, 4), np.int32)
    check_in_the_clear(model, ids=ids)
    interface = fhe.compile(model, ids, parameters=insecure(2)).interface
    interface.save(file := io.BytesIO())
    assert normal(5, 3).tobytes() in file.getvalue()
    assert normal(3).tobytes() not in file.getvalue()


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (18, "[odd] y = Hardmax(x)", r"node 'odd' \(Hardmax\).*not supported.*operators.md"),
        (18, "y = own.Fused(x)", "node 'y' .*the domain 'own'"),
        (18, "y = Relu <alpha = 0.1> (x)", "no attribute 'alpha' in opset 18"),
        (6, "y = Add(x, x)", "its form in opset 6"),
        (99, "y = Relu(x)", "its opset is 99"),
        (18, "y = Gelu(x)", "opset 18 has no such operator"),
        (20, 'y = Gelu <approximate = "fast"> (x)', "its approximate is 'fast'"),
        (18, "y = RandomNormalLike(x)", "it is random"),
        (18, "s = SplitToSequence(x) y = ConcatFromSequence <axis = 0> (s)", "not supported"),
        (18, "y = Conv(x, x)", "its input W depends on the model's input"),
        (18, "a, y = MaxPool <kernel_shape = [2]> (x)", "its output 'y' is not supported"),
        (18, "y = MaxPool <kernel_shape = [2], pads = [2, 0]> (x)", "holds only padding"),
        (9, "y, a, b, c, d = BatchNormalization(x, w, w, w, w)", "training mode"),
        (18, "y = RNN <clip = 1.0> (x, w, w)", "its attribute 'clip' is not supported"),
        (18, "y = Cast <to = 7> (x)", "it rounds to int64"),
        (18, "y = Gather(w, x)", "its indices or its shape depend on the input"),
        (18, "y = MatMul(x, w)", r"node 'y' \(MatMul\) fails on .*\(1, 3, 4\), \(3,\)"),
        (18, "y = Add(x, lost)", "reads 'lost'"),
        (18, "y = Neg(w)", "output 'y' does not depend on its input"),
        (13, "y = Softmax <axis = 0> (x)", "each item on its own"),
        (13, "y = ReduceMean <axes = [0]> (x)", "the batch on their first axis"),
        (18, "[root] y = Sqrt(x)", "'root' gives values that are not finite"),
    ],
)
def test_what_cannot_run_is_refused_by_name(opset, body, message):
    model = parsed(f"(float[N, 3, 4] x) => (float[] y) {{ {body} }}", opset, w=normal(3))
    with pytest.raises(ValueError, match=message):
        fhe.compile(model, normal(4, 3, 4))


def test_a_bias_inside_a_mask_is_refused():
    model = parsed(
        """(float[N, 2] x, int64[N, 2] mask) => (float[N, 2] y) {
            kept = Cast <to = 9> (mask)
            bias = Cast <to = 1> (mask)
            both = Where(kept, bias, low)
            [masking] scores = Add(x, both)
            y = Softmax(scores)
        }""",
        low=np.float32(-1e9),
    )
    with pytest.raises(ValueError, match="'masking' adds a mask that holds more"):
        fhe.compile(model, (normal(2, 2), np.array([[1, 2], [1, 0]])))


def test_outputs_may_be_one_tensor_or_the_input_itself():
    text = """(float[N, 3] x) => (float[N, 3] a, float[N, 3] b, float[N, 3] c) {
        a = Add(x, x) b = Identity(a) c = Identity(x) }"""
    found = fhe.compile(parsed(text), x := normal(4, 3), parameters=insecure(2)).simulate(x)
    assert precision_bits(np.array([*found.values()]), np.array([2 * x, 2 * x, x])) > 16


def test_fixed_batches():
    text = "(float[{}, 2, 3] x) => (float[] y) {{ y = Reshape(x, shape) }}"
    x = normal(5, 2, 3)
    for batch, shape in [(4, [0, 6]), ("N", [1, 6]), (1, [6])]:
        net = fhe.compile(parsed(text.format(batch), shape=shape), x, parameters=insecure(2))
        assert precision_bits(net.simulate(x), x.reshape(5, 6)) > 16
    with pytest.raises(ValueError, match=r"a fixed batch of 4.*dynamic first axis"):
        fhe.compile(parsed(text.format(4), shape=[4, 6]), x)


def test_bad_files_and_samples(tmp_path):
    path, model = tmp_path / "model.onnx", classifier()
    onnx.save(classifier(), path, save_as_external_data=True, size_threshold=0, location="data")
    (tmp_path / "data").unlink()
    (tmp_path / "cut.onnx").write_bytes(model.SerializeToString()[:300])
    ids = parsed("(int64[N] i) => (float[N] y) { y = Gather(w, i) }", w=normal(3))
    for own, samples, message in [
        (path, IMAGES, "external data of .* must lie in its folder"),
        (onnx.load(path, load_external_data=False), IMAGES, "Pass the model's path"),
        (tmp_path / "cut.onnx", IMAGES, "not an ONNX model, or it is cut short"),
        (onnx.ModelProto(), IMAGES, "no outputs"),
        (model, IMAGES[0], r"'image' must have the shape \(items, 2, 8, 8\)"),
        (model, {"x": IMAGES}, r"inputs \['image'\], not for \['x'\]"),
        (ids, np.array([0.5]), "must hold whole numbers"),
        (ids, np.array([3]), "gives the id 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            fhe.compile(own, samples)
    with pytest.raises(FileNotFoundError):
        fhe.compile(str(tmp_path / "absent.onnx"), IMAGES)
