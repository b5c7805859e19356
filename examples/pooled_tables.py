"""Three clinics pool their patients, and learn only the statistics of all of them together.

python examples/pooled_tables.py FOLDER

All roles run in one process here. What passes between them is bytes, or what ``save`` writes.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_diabetes

import fhe_gpu as fhe

# Agreed beforehand, and public.
INTERVALS = {"age": (18, 90), "bmi": (15, 50), "bp": (50, 150), "target": (0, 400)}


def statistics(*tables: fhe.EncryptedTable) -> dict[str, fhe.EncryptedStatistic]:
    patients = fhe.multiparty.pool(tables)
    return {"mean": patients.mean(), "deviation": patients.std(), "correlation": patients.corr()}


def main(folder: Path) -> None:
    everyone = load_diabetes(as_frame=True, scaled=False).frame[list(INTERVALS)]
    frames = {"north": everyone[:200], "east": everyone[200:350], "south": everyone[350:]}

    # The plan needs the numbers of rows, and no real ones.
    middle = {name: (low + high) / 2 for name, (low, high) in INTERVALS.items()}
    blanks = [pd.DataFrame(middle, index=range(len(frame))) for frame in frames.values()]
    plan = fhe.plan(statistics, *blanks, intervals=INTERVALS, complete=True, parties=3)

    group = fhe.multiparty.Group(frames, plan, threshold=2)
    parties = [fhe.multiparty.Party(group, name, folder / name, "cpu") for name in frames]
    setup = fhe.multiparty.Setup(group)
    relay = setup.first_round(party.first_round() for party in parties)
    ctx = setup.second_round(party.second_round(relay) for party in parties)

    for party in parties:
        own = party.finish(setup.keys_for(party.name))
        table = fhe.table(own, frames[party.name], INTERVALS, complete=True)
        table.save(folder / f"{party.name}.fhe")

    results = plan(*(fhe.load(folder / f"{name}.fhe", context=ctx) for name in frames))
    request = fhe.multiparty.Decryption(group, results, by=["north", "east"])
    found = request.combine(party.answer(bytes(request)) for party in parties[:2])
    for name, values in found.items():
        print(f"{name}:\n{values.round(3).to_string()}\n")
    print(f"Largest error: {abs(found['correlation'] - everyone.corr()).max(axis=None):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Joint statistics of three clinics' tables.")
    parser.add_argument("folder", type=Path, help="a new one, for the tables and the shares")
    main(parser.parse_args().folder)
