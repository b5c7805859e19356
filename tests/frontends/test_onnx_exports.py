"""PyTorch's exports to ONNX, against onnxruntime and against the graphs of their originals."""

import io
import warnings
from collections import Counter

import numpy as np
import pytest
from support import insecure, precision_bits
from support.models import IMAGE, MODELS, F, Function, nn, normalised, torch

import fhe_gpu as fhe

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

from docs import operators  # noqa: E402
from fhe_gpu.compiler import graph  # noqa: E402
from fhe_gpu.compiler.merging import with_functions_merged  # noqa: E402
from fhe_gpu.frontends.onnx.model import model_of, outputs_of  # noqa: E402
from fhe_gpu.frontends.pytorch import export  # noqa: E402


def exported(model, samples, opset=17, dynamic=True):
    file, names = io.BytesIO(), list(samples)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(),
            tuple(torch.from_numpy(x[: 1 + dynamic]) for x in samples.values()),
            file,
            dynamo=False,  # the other exporter needs onnxscript, and seconds for each model
            opset_version=opset,
            input_names=names,
            dynamic_axes={name: {0: "items"} for name in names if dynamic},
        )
    return onnx.load_from_string(file.getvalue())


def runtime(proto, samples):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, samples)[0]


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assigned(x):
    y = x.clone()
    y[:, 1:3] = y[:, 1:3].tanh()
    return y


def u_net(x, down, up, head):
    inner = up(F.max_pool2d(F.leaky_relu(down(x)), 2))
    return head(torch.cat([F.interpolate(inner, x.shape[2:], mode="bilinear"), x], 1)).softmax(1)


def convnext(x, depthwise, norm, wide, narrow):
    return x + narrow(F.gelu(wide(norm(depthwise(x).permute(0, 2, 3, 1))))).permute(0, 3, 1, 2)


_LACKING = "adaptive", "both matrices", "dilation and groups"  # in the exporter, or in onnxruntime
EXPORTS = {name: each for name, each in MODELS.items() if name not in _LACKING} | {
    "mobilenet": (
        lambda: nn.Sequential(
            nn.Conv2d(4, 8, 1),
            normalised(nn.BatchNorm2d, 8),
            nn.ReLU6(),
            nn.Conv2d(8, 8, 3, 2, 1, groups=8),
            nn.Hardswish(),
            Function(lambda x: x * F.hardsigmoid(F.adaptive_avg_pool2d(x, 1))),
            nn.Flatten(),
            nn.LogSoftmax(1),
        ),
        IMAGE,
    ),
    "u-net": (
        lambda: Function(
            u_net, nn.Conv2d(4, 6, 3), nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, 2), nn.Conv2d(8, 3, 1)
        ),
        IMAGE,
    ),
    "convnext": (
        lambda: Function(
            convnext,
            nn.Conv2d(4, 4, 5, padding=2, groups=4),
            nn.LayerNorm(4),
            nn.Linear(4, 8),
            nn.Linear(8, 4),
        ),
        IMAGE,
    ),
    "norms": (
        lambda: nn.Sequential(
            nn.GroupNorm(2, 4), nn.PReLU(4), nn.InstanceNorm2d(4), Function(F.normalize)
        ),
        IMAGE,
    ),
    "activations": (lambda: nn.Sequential(nn.ELU(), nn.Mish(), nn.Softplus(), nn.CELU()), (9,)),
    "shuffled": (
        lambda: nn.Sequential(nn.PixelShuffle(2), nn.ReflectionPad2d(2), nn.Upsample(None, 1.5)),
        IMAGE,
    ),
    "assigned": (lambda: Function(assigned), IMAGE),
    "both ways": (
        lambda: Function(
            lambda x, lstm: lstm(x)[0], nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
        ),
        (3, 3),
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_give_what_onnxruntime_does(name):
    torch.manual_seed(0)
    make, shape = EXPORTS[name]
    model, samples = make(), {"x": normal(3, *shape)}
    for opset, dynamic in [(12, False), (20, True)]:
        proto, batch = (
            exported(model, samples, opset, dynamic),
            {"x": samples["x"][: 1 + 2 * dynamic]},
        )
        (found,), expected = (
            outputs_of(model_of(proto, samples).traced(3), batch),
            runtime(proto, batch),
        )
        assert len(found) == len(batch["x"])
        assert abs(found.ravel() - expected.ravel()).max() < 2e-5 * abs(expected).max()


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()

        def convolution(channels, kernel, stride):
            own = nn.Conv2d(channels, after, kernel, stride, kernel // 2, bias=False)
            return nn.Sequential(own, normalised(nn.BatchNorm2d, after))

        self.first, self.second = convolution(before, 3, after // before), convolution(after, 3, 1)
        self.shortcut = nn.Identity() if before == after else convolution(before, 1, 2)

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


def costly_operations(model):
    """Those that are not fused into a neighbour for nothing."""
    nodes = graph.walk(with_functions_merged(model.traced(1).outputs))
    return Counter(
        (x.op, x.shape, x.detail.products if x.op == "linear" else None)
        if x.op != "linear" or x.shape[2:] != (1, 1)
        else ("sum", x.shape, None)
        for x in nodes
        if x.op not in ("plus", "times", "reshape")
    )


def test_a_resnet_18_gives_the_operations_of_its_original():
    widths = [2, 2, 2, 4, 4, 8, 8, 16, 16]
    model = nn.Sequential(
        *(
            nn.Conv2d(3, 2, 7, 2, 3),
            normalised(nn.BatchNorm2d, 2),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
        ),
        *map(Block, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)),
    ).eval()
    samples = {"input": normal(2, 3, 64, 64)}
    found = costly_operations(model_of(exported(model, samples), samples))
    assert found == costly_operations(export.model_of(model, samples))


class Encoder(nn.Module):
    """A block of BERT, with a mean over the tokens that its mask keeps."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Parameter(torch.randn(4, 8))
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, ids, mask):
        x = self.norm(self.words(ids) + self.places)
        q, k, v = (t.view(x.size(0), 4, 2, 4).transpose(1, 2) for t in self.qkv(x).split(8, -1))
        scores = q @ k.transpose(-1, -2) / 2 + (1.0 - mask[:, None, None].float()) * -1e9
        x = x + F.gelu(self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(x.shape)))
        kept = mask[..., None].float()
        return (x * kept).sum(1) / kept.sum(1).clamp(min=1e-9)


@pytest.mark.parametrize(("opset", "dynamic"), [(13, True), (17, False)])
def test_a_transformer_takes_token_ids_and_a_mask(opset, dynamic):
    torch.manual_seed(0)
    random, model = np.random.default_rng(0), Encoder()
    mask = (np.arange(4) < random.integers(2, 5, (32, 1))).astype(np.int64)
    samples = {"ids": random.integers(0, 20, (32, 4)), "mask": mask}
    proto = exported(model, samples, opset, dynamic)
    net = fhe.compile(proto, samples, pack=2, parameters=insecure(45))
    batch = {name: x[:2] for name, x in samples.items()}
    expected = [runtime(proto, {name: x[i, None] for name, x in batch.items()})[0] for i in (0, 1)]
    assert precision_bits(net.simulate(**batch), np.array(expected)) > 8


def test_the_manual_lists_the_operators_of_the_code():
    assert operators.PAGE.read_text("utf-8") == operators.page(), "run python -m docs.operators"
