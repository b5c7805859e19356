"""Encrypted tables, against pandas."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from support import insecure
from support.frames import INTERVALS, patients, require_same

import fhe_gpu as fhe

NUMBERS = ["age", "income", "weight", "smoker"]
REGION = np.random.default_rng(1).choice(["north", "south", "west"], 61)

SHALLOW = {
    "itself": lambda t: t,
    "count": lambda t: t.count(),
    "sum": lambda t: t[NUMBERS].sum(),
    "sum of integers": lambda t: t.age.sum(),
    "mean": lambda t: t.mean(numeric_only=True),
    "mean of dates": lambda t: t.joined.mean(),
    "deviation of dates": lambda t: t.joined.std(),
    "var": lambda t: t[NUMBERS].var(ddof=0),
    "std": lambda t: t[NUMBERS].std(),
    "cov": lambda t: t[NUMBERS].cov(),
    "corr": lambda t: t[NUMBERS].corr(),
    "corr of too few": lambda t: t[NUMBERS].corr(min_periods=50),
    "corr of two": lambda t: t.age.corr(t.income),
    "cov with itself": lambda t: t.income.cov(t.income, ddof=0),
    "arithmetic": lambda t: t.income / 12 - 3 * t.age + 1,
    "product": lambda t: (t.weight * t.age**2).mean(),
    "power 0": lambda t: (t.visits**0).sum(),
    "nullable": lambda t: 10 - t.visits * t.age,
    "plain entries": lambda t: t.weight * np.arange(61) + pd.Series(np.ones(61)),
    "from the left": lambda t: np.arange(61) - t.age,
    "dates": lambda t: (t.joined + pd.Timedelta(days=7)) - pd.Timestamp("2020-02-29"),
    "days": lambda t: (pd.Timestamp("2025-01-01") - t.joined) / pd.Timedelta(days=1),
    "whole table": lambda t: t[["age", "income"]] * 2 - pd.Series({"age": 1, "income": 0.5}),
    "assign": lambda t: t.assign(one=1, twice=lambda t: t.age * 2)[["twice", "one"]],
    "logic": lambda t: (t.city == "Oslo") & ~t.smoker | (t.plan != "plus") ^ t.smoker,
    "isin": lambda t: t.city.isin(["Lima", "Graz", "Rome"]),
    "isna": lambda t: t.isna().sum(),
    "fillna": lambda t: t.fillna({"income": 0, "city": "Graz", "visits": 9})[
        ["income", "city", "visits"]
    ],
    "filter": lambda t: t[t.smoker][["age", "city", "weight"]],
    "filtered corr": lambda t: t[t.smoker][["age", "income", "weight"]].corr(),
    "plain filter": lambda t: t[REGION == "west"].income.mean(),
    "no rows": lambda t: t[t.city == "Graz"][["age", "weight"]].mean(),
    "unlike filters": lambda t: t[t.smoker].age + t[t.plan == "plus"].weight,
    "dropna": lambda t: t.dropna(subset=["income", "weight"]).count(),
    "by category": lambda t: t.groupby("city")[["income", "age"]].mean(),
    "unobserved": lambda t: t.groupby("city", observed=False).weight.sum(),
    "by text": lambda t: t.groupby("plan").joined.mean(),
    "by two": lambda t: t.groupby(["smoker", "city"]).size(),
    "by plain": lambda t: t[NUMBERS].groupby(REGION).std(),
    "by both": lambda t: t[["weight", "smoker"]].groupby([REGION, "smoker"]).count(),
    "value_counts": lambda t: t.city.value_counts(),
}


@pytest.fixture(scope="module")
def frame():
    return patients()


@pytest.fixture(scope="module")
def keyed(device):
    ctx = fhe.Context(insecure(6), device)
    return ctx, ctx.keygen()


@pytest.fixture(scope="module")
def table(keyed, frame):
    return fhe.table(keyed[0], frame, INTERVALS)


@pytest.mark.parametrize("name", SHALLOW)
def test_results_are_those_of_pandas(keyed, frame, table, name):
    require_same(keyed[1].decrypt(SHALLOW[name](table)), SHALLOW[name](frame), atol=1e-4, rtol=1e-4)


def test_raw_columns_over_many_ciphertexts(keyed):
    """131 vectors for each column, so that the products come in runs with some left over."""
    wine = load_wine(as_frame=True).data[["proline", "hue"]]
    frame = wine.sample(130 * 2048 + 5, replace=True, random_state=0)
    table = fhe.table(keyed[1], frame, {"proline": (0, 2000), "hue": (0, 2)}, complete=True)
    require_same(keyed[1].decrypt(table.cov()), frame.cov(), rtol=2**-20, atol=0)


def test_a_constant_column_has_no_correlation(keyed):
    frame = pd.DataFrame({"a": [1.0, 2, 4], "b": 0.3})
    table = fhe.table(keyed[0], frame, {"a": (0, 5), "b": (0, 1)})
    found = keyed[1].decrypt({"std": table.std(), "corr": table.corr()})
    require_same(found["std"], frame.std())
    assert found["corr"].isna().to_numpy().tolist() == [[False, True], [True, True]]


def test_times_of_day_and_zones(keyed):
    times = pd.Series(pd.date_range("2024-03-30", periods=9, freq="317min", tz="Europe/Oslo"))
    frame = pd.DataFrame({"at": times, "took": times.diff()})
    table = fhe.table(keyed[0], frame, {"at": ("2024-03-29", "2024-04-02"), "took": ("0h", "9h")})
    require_same(keyed[1].decrypt(table), frame, seconds=0)
    require_same(keyed[1].decrypt(table.took.sum()), frame.took.sum(), seconds=1)


def saved(x):
    x.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("name", ["itself", "filter", "dates", "by two", "corr", "mean of dates"])
def test_files_and_pickles(keyed, frame, table, name):
    (ctx, secret), result = keyed, SHALLOW[name](table)
    for copy in (
        fhe.load(io.BytesIO(saved(result)), context=ctx),
        pickle.loads(pickle.dumps(result)),
    ):
        require_same(secret.decrypt(copy), SHALLOW[name](frame), rtol=1e-4)


def test_a_file_shows_neither_missing_entries_nor_the_index(keyed, frame):
    def header(frame):
        data = saved(fhe.table(keyed[0], frame[["income"]], {"income": INTERVALS["income"]}))
        return len(data), data[: 8 + int.from_bytes(data[:8], "little")]

    assert header(frame) == header(frame.fillna({"income": 5}).rename(index="patient {}".format))


def test_a_damaged_file_is_refused(keyed, table):
    data = saved(table[["age"]])
    for bad in (data[:-40], data.replace(b"number", b"numbex"), data[:-99] + b"?" + data[-98:]):
        with pytest.raises(fhe.FormatError):
            fhe.load(io.BytesIO(bad), context=keyed[0])


def test_jit_sees_through_tables(keyed, frame, table):
    function = fhe.jit(lambda t: t.mean())
    for names in (["age"], ["weight"], ["age"]):
        require_same(keyed[1].decrypt(function(table[names])), frame[names].mean())


def test_names_stay_text(keyed):
    name = "<b>\x1b[2J"
    frame = pd.DataFrame({name: pd.Categorical([name]), "n": [True]})
    table = fhe.table(keyed[0], frame)
    for x in (table, table[name], table.count(), table.groupby(name).n.sum()):
        assert "<b>" in repr(x)
        assert "\x1b" not in repr(x) + x._repr_html_()
        assert "<b>" not in x._repr_html_()


@pytest.mark.parametrize(
    ("column", "interval", "error", "message"),
    [
        ([1.0], None, ValueError, "'x' needs public bounds"),
        (["a"], None, ValueError, "would have to be public"),
        (["a", "c"], ["a", "b"], ValueError, "c in row 1, which is not among"),
        ([1.0, 7], (0, 5), ValueError, "7.0 in row 1, beyond its interval"),
        ([np.inf], (0, 5), ValueError, "beyond its interval"),
        ([1.0], (5, 0), ValueError, "lower end first"),
        ([1.0], 5, TypeError, r"must be \(low, high\)"),
        ([1.0], ("a", "b"), TypeError, "is not a number"),
        ([1j], (0, 1), TypeError, "complex"),
        ([], (0, 1), ValueError, "empty"),
    ],
)
def test_bad_columns_are_refused_by_name(keyed, column, interval, error, message):
    with pytest.raises(error, match=message):
        fhe.table(keyed[0], pd.DataFrame({"x": column}), {"x": interval})


def test_bad_frames_are_refused(keyed, frame):
    with pytest.raises(ValueError, match="stated to be complete"):
        fhe.table(keyed[0], frame, INTERVALS, complete=["income"])
    with pytest.raises(ValueError, match="no column 'agee'"):
        fhe.table(keyed[0], frame, INTERVALS | {"agee": (0, 1)})
    with pytest.raises(ValueError, match="two columns"):
        fhe.table(keyed[0], frame[["smoker", "smoker"]])
    with pytest.warns(fhe.AccuracyWarning, match="'age' spans only"):
        fhe.table(keyed[0], frame[["age"]], {"age": (0, 1e9)})


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda t: t.mean(), TypeError),
        (lambda t: t.joined.sum(), TypeError),
        (lambda t: t.joined + t.joined, TypeError),
        (lambda t: t.age + t.city, TypeError),
        (lambda t: t.city < "Oslo", TypeError),
        (lambda t: t[t.age], TypeError),
        (lambda t: t.smoker and t.smoker, TypeError),
        (lambda t: t.groupby("income"), TypeError),
        (lambda t: t.age + np.ones(3), ValueError),
        (lambda t: t.age + np.nan, ValueError),
        (lambda t: t.income / t.age, ValueError),
        (lambda t: t.income.to_array(), ValueError),
        (lambda t: t.age.quantile(1.5), ValueError),
        (lambda t: t["agee"], KeyError),
        (lambda t: t.age > 65, fhe.DepthError),
    ],
)
def test_bad_operations_are_refused(table, call, error):
    with pytest.raises(error):
        call(table)
