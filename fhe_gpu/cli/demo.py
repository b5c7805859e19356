"""A classifier that is trained in the clear and scores encrypted images."""

import time
from collections.abc import Callable

import numpy as np

from .. import Ciphertext, Context, Parameters, nn
from ..backend import Array
from ..backend.libraries import import_optional

PIXELS = 64
STEPS = (1, 2, 4, 8, 16, 32)


Scorer = tuple[str, Context, Array, Callable[[], Array]]  # with the clear and encrypted scores


def demo(device: str, network: bool) -> None:
    import_optional("sklearn")
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(images / 16, labels, random_state=0)
    model = _convolutional if network else _quadratic
    name, ctx, clear, encrypted_scores = model(device, train, train_labels, test)

    encrypted_scores()  # the first run makes plans and tables
    start = time.perf_counter()
    scores = encrypted_scores()
    seconds = time.perf_counter() - start

    print(f"Task:                {len(test)} handwritten digits, with {name}")
    print(f"Device:              {ctx.device}")
    print(f"Parameters:          {ctx.params}")
    print(f"Accuracy, clear:     {np.mean(clear.argmax(axis=1) == test_labels):.2%}")
    print(f"Accuracy, encrypted: {np.mean(scores.argmax(axis=1) == test_labels):.2%}")
    print(f"Largest error:       {abs(scores - clear).max():.1e}")
    print(f"Time:                {1000 * seconds:.0f} ms to encrypt, score and decrypt")


def _convolutional(device: str, train: Array, labels: Array, test: Array) -> Scorer:
    torch = import_optional("torch")
    torch.manual_seed(0)
    layers = torch.nn
    model = layers.Sequential(
        layers.Conv2d(1, 8, 3, 2, 1), layers.SiLU(), layers.Flatten(), layers.Linear(128, 10)
    )
    train, test = (torch.tensor(x).float().reshape(-1, 1, 8, 8) for x in (train, test))
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(100):
        optimiser.zero_grad()
        layers.functional.cross_entropy(model(train), torch.tensor(labels)).backward()
        optimiser.step()

    net = nn.compile(model.eval(), train, pack=128)
    ctx = Context(net.parameters, device)
    secret = ctx.keygen(net)

    def encrypted_scores() -> Array:
        return np.concatenate([secret.decrypt(net(net.encrypt(ctx, x))) for x in test.split(128)])

    return "a convolutional network", ctx, model(test).detach().numpy(), encrypted_scores


def _quadratic(device: str, train: Array, labels: Array, test: Array) -> Scorer:
    from sklearn.linear_model import LogisticRegression

    ctx = Context(Parameters(depth=2), device)
    secret = ctx.keygen(rotations=STEPS)
    model = LogisticRegression(max_iter=1000).fit(np.hstack([train, train**2]), labels)

    def encrypted_scores() -> Array:
        padded = np.pad(test.ravel(), (0, -test.size % ctx.slots))
        x = ctx.encrypt(padded.reshape(-1, ctx.slots))
        scores = [_score(x, *pair) for pair in zip(model.coef_, model.intercept_, strict=True)]
        return np.stack([secret.decrypt(y).ravel()[: test.size : PIXELS] for y in scores], axis=1)

    clear = model.decision_function(np.hstack([test, test**2]))
    return "a quadratic classifier", ctx, clear, encrypted_scores


def _score(x: Ciphertext, weights: Array, bias: float) -> Ciphertext:
    """One class's score for each image, in the slot of its first pixel."""
    linear, quadratic = np.tile(weights.reshape(2, PIXELS), x.slots // PIXELS)
    total: Ciphertext = x * (x * quadratic + linear)
    for step in STEPS:
        total += total.rotate(step)
    return total + bias
