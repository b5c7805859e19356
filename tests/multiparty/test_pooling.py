import runpy
from pathlib import Path

import numpy as np
import pytest

import fhe_gpu as fhe
from fhe_gpu.multiparty import Refresh, pool

pd = pytest.importorskip("pandas")

INTERVALS = {"age": (0, 100), "income": (0, 1e6), "ward": ["a", "b"]}


@pytest.fixture
def frames(rng):
    frame = pd.DataFrame(
        {
            "age": rng.integers(0, 100, 11),
            "income": rng.uniform(0, 1e6, 11),
            "ward": rng.choice(["a", "b"], 11),
        }
    )
    frame.loc[[1, 9], "income"] = np.nan
    return frame[:8], frame[8:]


def test_pooled_tables_refresh_and_decrypt_to_what_pandas_gives(two_of_three, frames):
    table = pool(fhe.table(two_of_three.ctx, frame, INTERVALS) for frame in frames)
    everyone, table = pd.concat(frames), two_of_three.ask(Refresh(two_of_three.group, table))
    rows, means = two_of_three.decrypt((table[["age", "income"]], table.groupby("ward").mean()))
    pd.testing.assert_frame_equal(rows, everyone[["age", "income"]], atol=2**-8)
    expected = everyone.groupby("ward").mean()
    assert means.to_numpy() == pytest.approx(expected.to_numpy(), rel=2**-16)


def test_unlike_tables_are_not_pooled(two_of_three, frames):
    first = fhe.table(two_of_three.ctx, frames[0], INTERVALS)
    with pytest.raises(ValueError, match="table 1 differs from table 0"):
        pool([first, fhe.table(two_of_three.ctx, frames[1], INTERVALS | {"age": (0, 120)})])
    with pytest.raises(TypeError, match="encrypted tables"):
        pool(frames)


def test_the_example_plans_room_for_a_correlation_matrix(tmp_path, capsys):
    pytest.importorskip("sklearn")
    runpy.run_path(Path(__file__).parents[2] / "examples/pooled_tables.py")["main"](tmp_path)
    assert float(capsys.readouterr().out.rpartition("Largest error: ")[2]) < 2**-20
