"""Small PyTorch models. A test that imports this is skipped without PyTorch."""

import pytest

import fhe_gpu as fhe

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def normalised(kind, channels):
    layer = kind(channels)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        tensor.data.uniform_(0.5, 1.5)
    return layer


def residual():
    def forward(x, stem, first, second, head):
        x = F.relu(stem(x))
        shortcut = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 2, 2))
        x = F.relu(second(F.relu(first(x))) + shortcut)
        return head(F.avg_pool2d(x, x.size(3)).view(x.size(0), -1))

    second = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), normalised(nn.BatchNorm2d, 8))
    return Function(
        forward, nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 8, 3, 2, 1), second, nn.Linear(8, 5)
    )


IMAGE = (4, 7, 9)
MODELS = {
    "linear": (
        lambda: nn.Sequential(nn.Linear(20, 7), nn.Dropout(), nn.Linear(7, 3, bias=False)),
        (20,),
    ),
    "linear on rows": (lambda: nn.Linear(9, 2), IMAGE),
    "1 x k kernel": (lambda: nn.Conv2d(4, 3, (1, 4), padding=(0, 2)), IMAGE),
    "unequal strides": (
        lambda: nn.Sequential(
            nn.Conv2d(4, 6, 3, (1, 2)), Function(torch.square), nn.Conv2d(6, 2, 2, (3, 1))
        ),
        IMAGE,
    ),
    "dilation and groups": (
        lambda: nn.Conv2d(4, 6, 3, dilation=2, groups=2, padding="same"),
        IMAGE,
    ),
    "conv1d": (
        lambda: nn.Sequential(
            nn.Conv1d(3, 4, 5, 2, 1), normalised(nn.BatchNorm1d, 4), nn.Tanh(), nn.AvgPool1d(2)
        ),
        (3, 21),
    ),
    "average": (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), IMAGE),
    "adaptive": (
        lambda: Function(lambda x: F.adaptive_avg_pool2d(x, (3, 2)) - F.adaptive_avg_pool2d(x, 1)),
        IMAGE,
    ),
    "squeezed": (lambda: Function(lambda x: F.adaptive_avg_pool2d(x, 1).squeeze()), IMAGE),
    "max": (lambda: nn.MaxPool2d(2, padding=1), IMAGE),
    "max1d": (lambda: nn.MaxPool1d(2), (3, 10)),
    "slices and joins": (
        lambda: Function(
            lambda x: torch.cat([x[:, 1:, ::3].flatten(1), 2 - x.mean((2, 3)) / 3], 1)
        ),
        IMAGE,
    ),
    "relu": (lambda: nn.ReLU(inplace=True), IMAGE),
    "silu": (nn.SiLU, IMAGE),
    "gelu": (nn.GELU, (30,)),
    "gate": (lambda: Function(lambda x: x * torch.sigmoid(x.sum((2, 3), keepdim=True) / 9)), IMAGE),
    "rnn": (lambda: Function(lambda x, rnn: rnn(x)[0], nn.RNN(3, 5, batch_first=True)), (3, 3)),
    "lstm": (
        lambda: Function(lambda x, lstm: lstm(x)[1][0][-1], nn.LSTM(3, 5, batch_first=True)),
        (2, 3),
    ),
    "gru": (lambda: Function(lambda x, gru: gru(x)[0], nn.GRU(3, 5, batch_first=True)), (2, 3)),
    "cube": (lambda: Function(lambda x: x**3 - x), (9,)),
    "padded": (lambda: Function(lambda x: F.pad(x, (1, -2, 0, 3), value=0.5).tanh()), IMAGE),
    "two convolutions": (
        lambda: nn.Sequential(
            nn.Conv2d(4, 5, 3, 2, 1), nn.Conv2d(5, 2, 2, 1, 1), nn.Flatten(), nn.Linear(60, 3)
        ),
        IMAGE,
    ),
    "both matrices": (lambda: Function(lambda x: (x @ x.mT / 4).tanh()), (2, 3, 5)),
    "large outputs": (lambda: Function(lambda x, f: f(x) * 5e5, nn.Linear(4, 3)), (4,)),
    "several ciphertexts": (
        lambda: nn.Sequential(nn.Conv2d(3, 5, 3, padding=1), Function(lambda x: x**2)),
        (3, 32, 30),
    ),
}


def compiled(make, shape, **options):
    torch.manual_seed(0)
    model, samples = make().eval(), torch.randn(16, *shape)
    with torch.no_grad():
        expected = model(samples[:3].clone()).numpy()
    return fhe.nn.compile(model, samples, **options), samples[:3], expected
