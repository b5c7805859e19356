"""Ordinary PyTorch models, and their data from the folder that ``--data`` names.

- ``cifar10_test.npz``: ``images`` (n, 32, 32, 3) in uint8, ``labels`` and ``class_names``, from the
  test set at https://www.cs.toronto.edu/~kriz/cifar.html (Krizhevsky, Nair and Hinton).
- ``resnet{20,32,56}_cifar10.safetensors``: the state dicts of Yerlan Idelbayev's
  https://github.com/akamaster/pytorch_resnet_cifar10 (BSD-2-Clause), without the prefix "module.".
- ``mnist_sample.npz``: ``x_train``, ``y_train``, ``x_test`` and ``y_test`` in uint8, from MNIST
  (LeCun, Cortes and Burges, CC BY-SA 3.0).
- ``sentences.tsv``: UCI's Sentiment Labelled Sentences (Kotzias, Denil, de Freitas and Smyth,
  CC BY 4.0), under a header, each after its label and a tab.
"""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

WORDS = 16  # of a sentence


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(before, after, 3, after // before, 1, bias=False)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if added := (y.shape[1] - x.shape[1]) // 2:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, added, added))
        return (x + y).relu()


class ResNet(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(
                Block(before, after), *(Block(after, after) for _ in range(layers // 6 - 1))
            )
            for before, after in [(16, 16), (16, 32), (32, 64)]
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu())))
        return self.linear(x.mean((2, 3)))


def resnet(data: Path, layers: int) -> nn.Module:
    from safetensors.torch import load_file

    model = ResNet(layers)
    model.load_state_dict(dict(load_file(data / f"resnet{layers}_cifar10.safetensors")))
    return model.eval()


def cifar(data: Path) -> Tensor:
    pixels = np.load(data / "cifar10_test.npz")["images"] / 255
    normalised = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return torch.from_numpy(normalised).permute(0, 3, 1, 2).float().contiguous()


class Square(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * x


def mnist(data: Path) -> tuple[nn.Module, Tensor, Tensor, Tensor]:
    """A trained model, samples, and held-out inputs with their labels."""
    torch.manual_seed(0)
    file = {name: torch.from_numpy(x) for name, x in np.load(data / "mnist_sample.npz").items()}
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), Square(), nn.Linear(128, 10))
    train, test = (file[name].flatten(1) / 255 for name in ("x_train", "x_test"))
    _train(model, train, file["y_train"].long(), epochs=5)
    return model, train[:1000], test, file["y_test"]


class Sentiment(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.linear = nn.LSTM(32, 128, batch_first=True), nn.Linear(128, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(self.lstm(x)[0].mean(1))


def sentiment(data: Path) -> tuple[nn.Module, Tensor, Tensor, Tensor]:
    """Like ``mnist``. The client looks up the words, so the model takes their embeddings."""
    torch.manual_seed(0)
    lines = (data / "sentences.tsv").read_text("utf-8").rstrip("\n").split("\n")[1:]
    labelled = {text: label for label, text in (line.split("\t") for line in lines)}
    order = torch.randperm(len(labelled))
    sentences = [re.findall(r"[a-z']+", text.lower())[:WORDS] for text in labelled]
    counts = Counter(word for i in order[128:] for word in sentences[i])
    numbers = {word: i for i, (word, _) in enumerate(counts.most_common(1500), 1)}
    words = torch.tensor(
        [[numbers.get(w, 0) for w in s] + [0] * (WORDS - len(s)) for s in sentences]
    )[order]
    labels = torch.tensor(list(map(int, labelled.values())))[order]
    embedding, model = nn.Embedding(1501, 32, padding_idx=0), Sentiment()
    embedding.weight.data *= 0.1
    _train(nn.Sequential(embedding, model), words[128:], labels[128:], epochs=4)
    inputs = embedding(words).detach()
    return model, inputs[128:1128], inputs[:128], labels[:128]


def _train(model: nn.Module, inputs: Tensor, labels: Tensor, epochs: int) -> None:
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(inputs)).split(64):
            optimiser.zero_grad()
            functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
            optimiser.step()
    model.eval()


def mnist_example(data: Path) -> tuple[nn.Module, Tensor, Tensor, Tensor]:
    """Like ``mnist``, with the layers of PyTorch's own example."""
    torch.manual_seed(0)
    file = {name: torch.from_numpy(x) for name, x in np.load(data / "mnist_sample.npz").items()}
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Dropout(0.25), nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Linear(128, 10), nn.LogSoftmax(1)),
    )
    train, test = (
        (file[name].view(-1, 1, 28, 28) / 255 - 0.1307) / 0.3081 for name in ("x_train", "x_test")
    )
    _train(model, train, file["y_train"].long(), epochs=1)
    return model, train[:300], test, file["y_test"]
