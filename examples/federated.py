"""Three parties train a network on digits. Any two can decrypt, and only the mean of their models.

python examples/federated.py FOLDER
python examples/federated.py FOLDER --drop south

The aggregator starts each party as a process. A shared folder stands in for the transport.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from fhe_gpu import multiparty

ROWS = {"north": 700, "east": 500, "south": 300}


def network() -> torch.nn.Module:
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 32), torch.nn.BatchNorm1d(32), torch.nn.ReLU()
    return torch.nn.Sequential(*layers, torch.nn.Linear(32, 10))


def post(path: Path, message: bytes) -> None:
    """Readers see all of it or nothing."""
    (draft := path.with_suffix(".part")).write_bytes(message)
    draft.replace(path)


def wait(*paths: Path, gone: Callable[[], bool] = lambda: False) -> Path | None:
    """The first that exists, or None if the sender is gone."""
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        was_gone = gone()
        if (found := [path for path in paths if path.exists()]) or was_gone:
            return found[0] if found else None
        time.sleep(0.02)
    raise TimeoutError(f"{paths[0]} has not come")


def take_part(folder: Path, name: str, rounds: int, drops_out: bool) -> None:
    mail, group = folder / "mail", multiparty.Group.load(folder / "mail/group")
    party = multiparty.Party(group, name, folder / name, "cpu")
    post(mail / f"first-{name}", party.first_round())
    post(mail / f"second-{name}", party.second_round(wait(mail / "relay")))
    ctx = party.finish(wait(mail / f"keys-{name}"))

    model, (images, labels) = network(), torch.load(folder / name / "rows.pt")
    averaging = multiparty.Averaging(group, model.state_dict(), ROWS)
    for number in range(rounds):
        for batch in torch.randperm(len(images)).split(50):
            model.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            for weights in model.parameters():
                weights.data -= 0.3 * weights.grad
        update = averaging.encrypt(ctx, name, model.state_dict(), round=number)
        post(mail / f"update-{number}-{name}", update)
        if drops_out and number == 1:
            return
        # Every request is answered, until the round's model appears.
        attempt, result = 0, mail / f"model-{number}"
        while (request := wait(result, mail / f"request-{number}-{attempt}")) != result:
            post(mail / f"answer-{number}-{attempt}-{name}", party.answer(request))
            attempt += 1
        model.load_state_dict(torch.load(result))


def aggregate(
    folder: Path, rounds: int, processes: dict[str, subprocess.Popen], test: tuple
) -> None:
    mail, group = folder / "mail", multiparty.Group.load(folder / "mail/group")

    def gather(stem: str, names: list[str]) -> dict[str, Path]:
        """A party is gone if its process has ended. Over a network, use a time limit."""
        found = {
            name: wait(mail / f"{stem}-{name}", gone=lambda n=name: processes[n].poll() is not None)
            for name in names
        }
        return {name: path for name, path in found.items() if path}

    setup, present = multiparty.Setup(group), list(ROWS)
    post(mail / "relay", setup.first_round(gather("first", present)))
    ctx = setup.second_round(gather("second", present))
    for name in present:
        post(mail / f"keys-{name}", setup.keys_for(name))

    model = network().eval()
    averaging = multiparty.Averaging(group, model.state_dict(), ROWS)
    for number in range(rounds):
        updates = gather(f"update-{number}", present)
        for attempt in range(len(ROWS)):
            request = averaging.request(ctx, updates, round=number, of=updates, by=present)
            post(mail / f"request-{number}-{attempt}", bytes(request))
            try:
                model.load_state_dict(
                    request.combine(gather(f"answer-{number}-{attempt}", present))
                )
                break
            except multiparty.ProtocolError as error:
                print(f"Going on without {', '.join(error.parties)}")
                present = [name for name in present if name not in error.parties]
        torch.save(model.state_dict(), folder / "model.pt")
        post(mail / f"model-{number}", (folder / "model.pt").read_bytes())
        accuracy = (model(test[0]).argmax(1) == test[1]).float().mean()
        print(f"Round {number}: {len(updates)} updates, accuracy {accuracy:.3f}")


def launch(folder: Path, rounds: int) -> None:
    from sklearn.datasets import load_digits

    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    *shares, held_out = order.tensor_split(torch.tensor([*ROWS.values()]).cumsum(0))
    (folder / "mail").mkdir(parents=True)
    multiparty.Group(ROWS, threshold=2).save(folder / "mail/group")
    processes = {}
    try:
        for name, rows in zip(ROWS, shares, strict=True):
            (folder / name).mkdir(0o700)
            torch.save((images[rows].float() / 16, labels[rows]), folder / name / "rows.pt")
            processes[name] = subprocess.Popen([sys.executable, *sys.argv, "--party", name])
        aggregate(folder, rounds, processes, (images[held_out].float() / 16, labels[held_out]))
    finally:
        for process in processes.values():
            process.terminate()
            process.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a network by federated averaging.")
    parser.add_argument("folder", type=Path, help="a new one, for messages and the parties' shares")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--drop", choices=ROWS, help="a party that leaves in the second round")
    parser.add_argument("--party", choices=ROWS, help="run only this party")
    args = parser.parse_args()
    if args.party:
        take_part(args.folder, args.party, args.rounds, args.party == args.drop)
    else:
        launch(args.folder, args.rounds)
