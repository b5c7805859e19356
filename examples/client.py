"""The side that owns the data and the secret. It needs no GPU.

python examples/client.py send FOLDER
python examples/server.py FOLDER
python examples/client.py receive FOLDER
"""

import argparse
from pathlib import Path

import numpy as np

import fhe_gpu as fhe

RATES = np.linspace(0.1, 0.9, 16)


def send(folder: Path) -> None:
    ctx = fhe.Context(fhe.Parameters(depth=3, bootstrap=True), "cpu")
    secret = ctx.keygen(fhe.Bootstrapper(ctx, slots=len(RATES), minimal_keys=True))
    folder.mkdir(parents=True, exist_ok=True)
    secret.save(folder / "secret.fhe")  # stays with the client; the other two go to the server
    ctx.save(folder / "context.fhe")
    secret.encrypt(RATES).save(folder / "question.fhe")


def receive(folder: Path) -> None:
    secret = fhe.load(folder / "secret.fhe", device="cpu")
    answer = secret.decrypt(fhe.load(folder / "answer.fhe", device="cpu"))
    expected = RATES
    for _ in range(6):
        expected = 3 * expected * (1 - expected)
    print(f"Answer: {answer.round(4)}")
    print(f"Largest error: {abs(answer - expected).max():.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Ask the server a question, or read its answer.")
    parser.add_argument("action", choices=["send", "receive"])
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    {"send": send, "receive": receive}[args.action](args.folder)
