"""Everyday layers and the blocks of image models, against PyTorch."""

import pytest
from support import insecure, precision_bits
from support.models import IMAGE, F, Function, compiled, nn, normalised, torch

import fhe_gpu as fhe
from fhe_gpu.compiler.fusion import images

DEEP = insecure(16, bootstrap=True)


def in_place(x):
    x[:, 1:3, ::2] *= 2
    x[:, 0] = x[:, 3].tanh()
    x[..., -1].zero_()
    x[:, [0, 2], 1] = x[:, :2, 0]
    return x


def prelu():
    layer = nn.PReLU(4)
    layer.weight.data.uniform_(-0.5, 0.5)
    return layer


def scaled(make):
    return lambda: Function(lambda x, f: f(3 * x), make())


# With the bits of the largest output that each must have.
LAYERS = {
    "ReLU6": (scaled(nn.ReLU6), 6),
    "LeakyReLU": (lambda: nn.LeakyReLU(0.2, inplace=True), 7),
    "PReLU": (prelu, 7),
    "ELU": (nn.ELU, 10),
    "SELU": (nn.SELU, 7),
    "Softplus": (lambda: nn.Softplus(2), 10),
    "Mish": (nn.Mish, 10),
    "Hardswish": (scaled(nn.Hardswish), 7),
    "Hardsigmoid": (scaled(nn.Hardsigmoid), 7),
    "LogSigmoid": (nn.LogSigmoid, 10),
    "tanh GELU": (lambda: nn.GELU("tanh"), 10),
    "clamp": (lambda: Function(lambda x: x.clamp(-1, 0.5) + x.clamp(min=1)), 6),
    "an idle clamp": (lambda: Function(lambda x: x.clamp(-100, 100)), 18),
    "abs": (lambda: Function(torch.abs), 6),
    "exp": (lambda: Function(torch.exp), 10),
    "log": (lambda: Function(lambda x: (x * x + 0.5).log()), 9),
    "sine and erf": (lambda: Function(lambda x: x.sin() * x.erf()), 10),
    "a written ELU": (lambda: Function(lambda x: torch.where(x > 0, x, x.exp() - 1)), 9),
    "powers": (lambda: Function(lambda x: (x * x + 1) ** -1.5 + 2**x + (x + 9).sqrt()), 9),
    "a root from zero": (lambda: Function(lambda x: (x * x).sqrt()), 6),
    "division": (lambda: Function(lambda x: x / (1 + x * x) + 1 / (x - 9)), 9),
    "maximum": (lambda: Function(lambda x: x.maximum(x.flip(1)) - x.minimum(x.flip(2))), 7),
    "LayerNorm": (lambda: nn.LayerNorm(IMAGE[1:]), 10),
    "RMSNorm": (lambda: nn.RMSNorm(9), 10),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), 10),
    "InstanceNorm": (lambda: nn.InstanceNorm2d(4, affine=True), 10),
    "normalize": (lambda: Function(lambda x: F.normalize(x.flatten(2), dim=2)), 10),
    "std": (lambda: Function(lambda x: x.std((2, 3))), 10),
    "softmax": (scaled(lambda: nn.Softmax(1)), 8),
    "log softmax": (lambda: Function(lambda x: (3 * x).flatten(2).log_softmax(-1)), 9),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, (3, 2), 2, 1, (1, 0), 2, dilation=(1, 2)), 18),
    "nearest": (lambda: nn.Upsample(scale_factor=2), 18),
    "bilinear": (lambda: nn.Upsample((10, 5), mode="bilinear", align_corners=True), 18),
    "bicubic": (lambda: nn.Upsample(scale_factor=1.5, mode="bicubic"), 18),
    "pixel shuffle": (lambda: nn.PixelShuffle(2), 18),
    "reflection": (lambda: nn.ReflectionPad2d((1, 2, 0, 1)), 18),
    "adaptive max": (lambda: nn.AdaptiveMaxPool2d((3, 4)), 6),
    "max, rounded up": (lambda: nn.MaxPool2d(2, ceil_mode=True), 6),
    "max of a ReLU": (lambda: nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)), 6),
    "amax": (lambda: Function(lambda x: x.amax(1)), 6),
    "in place on slices": (lambda: Function(in_place), 10),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer(name):
    make, bits = LAYERS[name]
    net, batch, expected = compiled(make, IMAGE, parameters=DEEP)
    largest = abs(expected).max()
    assert precision_bits(net.simulate(batch) / largest, expected / largest) > bits


@pytest.mark.parametrize(
    ("layer", "levels"),
    [
        (nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)), 4 * 13 + 1),
        (nn.MaxPool2d(5, 2), 5 * 13 + 1),
        (Function(lambda x: x * (1 + (0.8 * (x + 0.04 * x**3)).tanh())), 7),
    ],
)
def test_merged_layers_take_no_levels_of_their_own(layer, levels):
    net = compiled(lambda: layer, IMAGE, parameters=DEEP)[0]
    assert net._compiled.circuit.depth == levels


def test_the_maxima_of_smooth_images_get_more_bits():
    torch.manual_seed(0)
    model, pixels = Function(lambda x: F.max_pool2d(x, 2)[:, :, 1:]), torch.randn(8, 1, 8, 8)
    pixels[:, :, :2] *= 60  # an edge, which sets the range
    net, expected = fhe.compile(model, pixels, margin=4, parameters=DEEP), model(pixels).numpy()
    assert net._compiled.circuit.depth == 2 * 16 + 1
    assert (
        precision_bits(net.simulate(pixels) / abs(expected).max(), expected / abs(expected).max())
        > 5
    )


def test_outlying_channels_cost_a_large_convolution_no_level(monkeypatch):
    monkeypatch.setattr(images, "_MANY", 0)
    first = nn.Conv2d(2, 6, 3, padding=1)
    first.weight.data[0] *= 300
    make = lambda: nn.Sequential(first, nn.ReLU(), nn.Conv2d(6, 4, 3, padding=1))  # noqa: E731
    net, batch, expected = compiled(make, (2, 7, 7), parameters=DEEP)
    assert net._compiled.circuit.depth == 1 + 12 + 2
    largest = abs(expected).max()
    assert precision_bits(net.simulate(batch) / largest, expected / largest) > 8


@pytest.mark.parametrize(
    ("make", "shape", "levels"),
    [
        (lambda: Function(lambda x, f: f(x * 2 - 5), nn.Conv2d(2, 5, (3, 2), 2, 1)), (2, 7, 6), 1),
        (lambda: nn.Sequential(nn.Conv2d(1, 3, 1), nn.Conv2d(3, 2, 2)), (1, 6, 6), 1),
        (lambda: nn.Sequential(nn.Conv2d(4, 4, 3, groups=2), nn.MaxPool2d(2)), (4, 8, 8), 29),
    ],
)
def test_patches_and_pooling_save_a_large_convolution_levels(monkeypatch, make, shape, levels):
    monkeypatch.setattr(images.Images, "pay", lambda *_: True)
    net, batch, expected = compiled(make, shape, parameters=DEEP)
    assert net._compiled.circuit.depth == levels
    largest = abs(expected).max()
    assert precision_bits(net.simulate(batch) / largest, expected / largest) > (
        9 if levels > 12 else 18
    )


def log_softmax(gain):
    return Function(lambda x: (gain * x + 50).log_softmax(1))


@pytest.mark.parametrize(
    ("shape", "gain", "pack", "levels"), [((10,), 8, 4, 14), ((3, 2, 5), 3, 1, 11)]
)
def test_a_log_softmax_is_one_polynomial_and_a_product(shape, gain, pack, levels):
    model = log_softmax(gain)
    net, batch, _ = compiled(lambda: model, shape, parameters=insecure(levels), pack=pack)
    ctx, batch = fhe.Context(net.parameters, "cpu"), batch[:2] * 1
    batch[1] = 0  # equal scores give the least sum of powers
    secret = ctx.keygen(net)
    assert precision_bits(secret.decrypt(net(net.encrypt(ctx, batch))), model(batch).numpy()) > 9
    batch[1, 0] = 9
    with pytest.warns(fhe.AccuracyWarning):
        beyond = net.encrypt(ctx, batch)
    with pytest.raises((fhe.FHEError, fhe.AccuracyWarning), match=r"range of .* '_log_softmax'"):
        secret.decrypt(net(beyond))


@pytest.mark.parametrize(("depth", "pack"), [(7, 1), (16, 64)])
def test_a_log_softmax_without_the_levels_or_the_slots_goes_through_a_softmax(depth, pack):
    params = insecure(depth, bootstrap=True)
    net, batch, expected = compiled(lambda: log_softmax(8), (10,), parameters=params, pack=pack)
    assert net._compiled.circuit.depth > 30
    assert precision_bits(net.simulate(batch), expected) > 7


def test_a_clamp_that_no_sample_reached_is_watched():
    net = compiled(lambda: Function(lambda x: x.clamp(-9, 9) ** 2), (8,), parameters=insecure(4))[0]
    ctx, beyond = fhe.Context(net.parameters, "cpu"), torch.full((1, 8), 20.0)
    secret = ctx.keygen(net)
    with pytest.warns(fhe.AccuracyWarning) as caught:
        secret.decrypt(net(net.encrypt(ctx, beyond)))
    assert "range of the layer 'clamp'" in str(caught[-1].message)


def mobilenet():
    def forward(x, expand, depthwise, squeeze, project):
        y = F.hardswish(depthwise(F.relu6(expand(3 * x))))
        return x + project(y * F.hardsigmoid(squeeze(F.adaptive_avg_pool2d(y, 1))))

    depthwise = nn.Sequential(
        nn.Conv2d(8, 8, 3, padding=1, groups=8), normalised(nn.BatchNorm2d, 8)
    )
    return Function(forward, nn.Conv2d(4, 8, 1), depthwise, nn.Conv2d(8, 8, 1), nn.Conv2d(8, 4, 1))


def unet():
    def forward(x, down, norm, up, out):
        inner = F.silu(norm(down(F.avg_pool2d(x, 2))))
        return out(torch.cat([x, up(inner), F.interpolate(inner, scale_factor=2)], 1))

    parts = nn.Conv2d(4, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ConvTranspose2d(4, 2, 2, 2)
    return Function(forward, *parts, nn.Conv2d(10, 2, 1))


def convnext():
    def forward(x, depthwise, rest):
        return x + rest(depthwise(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    rest = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 16))
    return Function(forward, nn.Conv2d(16, 16, 3, padding=1, groups=16), rest)


def mnist_example():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 8, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Dropout(0.25), nn.Flatten(), nn.Linear(72, 16), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Linear(16, 10), nn.LogSoftmax(1)),
    )


def large_resnet():
    """Its tensors take several vectors of a toy ring."""

    def forward(x, stem, first, second, shortcut, head):
        x = F.silu(stem(x * 2 - 0.5))
        x = F.silu(second(F.silu(first(x))) + shortcut(x))
        return head(F.avg_pool2d(x, 2).mean((2, 3)))

    first = nn.Sequential(nn.Conv2d(12, 40, 3, 2, 1), normalised(nn.BatchNorm2d, 40))
    second, shortcut = nn.Conv2d(40, 40, 3, padding=1, groups=2), nn.Conv2d(12, 40, 1, 2)
    return Function(forward, nn.Conv2d(3, 12, 5, 2, 2), first, second, shortcut, nn.Linear(40, 5))


@pytest.mark.parametrize(
    ("make", "shape", "bits"),
    [
        (mobilenet, (4, 6, 6), 6),
        (unet, (4, 8, 8), 9),
        (convnext, (16, 4, 4), 9),
        (mnist_example, (1, 10, 10), 8),
        (large_resnet, (3, 27, 28), 9),
    ],
)
def test_blocks_encrypted(device, monkeypatch, make, shape, bits):
    monkeypatch.setattr(images, "_MANY", 64)
    net, batch, expected = compiled(make, shape, parameters=DEEP)
    ctx, largest = fhe.Context(net.parameters, device), abs(expected).max()
    found = ctx.keygen(net).decrypt(net(net.encrypt(ctx, batch[:1])))
    assert precision_bits(found / largest, expected[:1] / largest) > bits
    if make is large_resnet:
        maps = [step.detail for step in net._compiled.circuit.steps if step.op == "linear"]
        assert max(maps, key=lambda each: each.diagonal_count).period <= 32
