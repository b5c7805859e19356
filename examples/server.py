"""The side that computes: six steps of the logistic map, which is twice the keys' depth."""

import argparse
from pathlib import Path

import fhe_gpu as fhe


def answer(folder: Path, device: str) -> None:
    ctx = fhe.load(folder / "context.fhe", device=device)
    x = fhe.load(folder / "question.fhe", context=ctx)
    boot = fhe.Bootstrapper(ctx, slots=x.slots, minimal_keys=True)
    for _ in range(6):
        if x.level == 0:
            x = boot(x)
        x = 3 * x * (1 - x)
    x.at_level(0).save(folder / "answer.fhe")
    print(f"Answered on {ctx.device}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer the question that the client left.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    answer(args.folder, args.device)
