"""A classifier that is trained in the clear and scores encrypted images."""

import time

import numpy as np

from .. import Ciphertext, Context, Parameters
from ..backend import Array
from ..backend.base import import_optional

PIXELS = 64
STEPS = (1, 2, 4, 8, 16, 32)


def demo(device: str) -> None:
    import_optional("sklearn")
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import train_test_split

    ctx = Context(Parameters(depth=2), device)
    secret = ctx.keygen(rotations=STEPS)

    images, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(images / 16, labels, random_state=0)
    model = LogisticRegression(max_iter=1000).fit(np.hstack([train, train**2]), train_labels)
    clear = model.decision_function(np.hstack([test, test**2]))

    def encrypted_scores() -> Array:
        padded = np.pad(test.ravel(), (0, -test.size % ctx.slots))
        x = ctx.encrypt(padded.reshape(-1, ctx.slots))
        scores = [_score(x, *pair) for pair in zip(model.coef_, model.intercept_, strict=True)]
        return np.stack([secret.decrypt(y).ravel()[: test.size : PIXELS] for y in scores], axis=1)

    encrypted_scores()  # the first run makes plans and tables
    start = time.perf_counter()
    scores = encrypted_scores()
    seconds = time.perf_counter() - start

    print(f"Task:                {len(test)} handwritten digits, with a quadratic classifier")
    print(f"Device:              {ctx.device}")
    print(f"Parameters:          {ctx.params}")
    print(f"Accuracy, clear:     {np.mean(clear.argmax(axis=1) == test_labels):.2%}")
    print(f"Accuracy, encrypted: {np.mean(scores.argmax(axis=1) == test_labels):.2%}")
    print(f"Largest error:       {abs(scores - clear).max():.1e}")
    print(f"Time:                {1000 * seconds:.0f} ms to encrypt, score and decrypt")


def _score(x: Ciphertext, weights: Array, bias: float) -> Ciphertext:
    """One class's score for each image, in the slot of its first pixel."""
    linear, quadratic = np.tile(weights.reshape(2, PIXELS), x.slots // PIXELS)
    total: Ciphertext = x * (x * quadratic + linear)
    for step in STEPS:
        total += total.rotate(step)
    return total + bias
