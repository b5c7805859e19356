"""Comparisons, order statistics and plans of tables, against pandas."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import insecure
from support.frames import INTERVALS, patients, require_same

import fhe_gpu as fhe

STORED = Path(__file__).parents[1] / "stored"
EDGES = [0, 30, 44.5, 65, 89]
AGE, WEIGHT = patients().age[3], patients().weight.dropna().iloc[0]
HALVES = np.arange(61) % 2


def array_of(x):
    return x.to_array() if hasattr(x, "to_array") else np.asarray(x, float)


def within(x, *ends):
    return x.within(*ends) if hasattr(x, "within") else x


# Each with the error that it may have.
DEEP = {
    "whole ties": (lambda t: t[(t.age >= AGE) & (t.age <= 80)].count(), 0),
    "float ties": (lambda t: t.assign(a=t.weight > WEIGHT, b=t.weight != WEIGHT)[["a", "b"]], 0),
    "two columns": (lambda t: (t.weight < t.age).sum(), 0),
    "dates": (lambda t: t[t.joined.between("2018-01-01", "2021-06-30")].income.mean(), 1),
    "nullable": (lambda t: ~(t.visits > 1) | t.smoker, 0),
    "isin": (lambda t: t.visits.isin([0, 3]).sum(), 0),
    "by whole numbers": (lambda t: t.groupby("visits").weight.mean(), 1e-2),
    "quotient": (lambda t: (t.income / within(t.age, 18, 90)).mean(), 0.1),
    "logarithm": (lambda t: np.log(t.weight), 1e-3),
    "histogram": (lambda t: np.histogram(t.age, EDGES)[0], 0),
    "histogram of floats": (lambda t: np.histogram(t.weight.dropna(), 7, (40, 110))[0], 0),
    "min": (lambda t: t[["age", "weight"]].min(), 0.05),
    "max by group": (lambda t: t.groupby("city").age.max(), 0),
    "median": (lambda t: t.weight.median(), 170 * 2**-10),
    "whole quantiles": (lambda t: t.age.quantile([0, 0.33, 0.5, 1]), 1e-9),
    "medians by group": (lambda t: t.groupby(HALVES)[["age", "visits"]].median(), 1e-9),
    "filtered quantile": (lambda t: t[t.smoker][["age"]].quantile(0.25), 1e-9),
    "standardised": (lambda t: (t.weight - t.weight.mean()) / 10, 1e-3),
    "ratio": (lambda t: t.income.sum() / 1e6, 1e-4),
    "hidden deviation": (lambda t: array_of(t[["age", "weight"]].std()), 1e-2),
    "hidden correlation": (lambda t: array_of(t[["age", "income"]].corr()), 1e-3),
    "hidden median": (lambda t: array_of(t[t.smoker].age.median()), 0.25),
}


@pytest.mark.parametrize("name", DEEP)
def test_simulated_results_are_those_of_pandas(name):
    (function, error), frame = DEEP[name], patients()
    found, expected = fhe.plan(function, frame, intervals=INTERVALS).result, function(frame)
    require_same(found, expected, rtol=0, atol=error)


def test_a_plan_with_its_files(device):
    def summary(people, bonus):
        return {"by city": people.groupby("city").income.mean(), "paid": people.age + bonus}

    def copied(x, **options):
        x.save(file := io.BytesIO())
        return fhe.load(io.BytesIO(file.getvalue()), **options)

    names, bonus = ["age", "income", "city"], np.linspace(0, 1, 61)
    plan = fhe.plan(summary, patients()[names], bonus, intervals={"income": (0, 3e5)})
    ctx, other = fhe.Context(plan.parameters, device), patients(seed=1)
    secret = ctx.keygen(interface := copied(plan.interface))
    people, extra = interface.encrypt(ctx, other, bonus=bonus)
    found = secret.decrypt(copied(plan)(copied(people, context=ctx), extra))
    for name, expected in summary(other, bonus).items():
        require_same(found[name], expected, atol=1e-3)
    with pytest.raises(ValueError, match="'age' has 1000 in row 0, beyond"):
        plan.encrypt(ctx, other.assign(age=1000), bonus)
    with pytest.raises(ValueError, match="another type, interval"):
        plan(fhe.table(ctx, other[names], {"age": (0, 99), "income": (0, 3e5)}), extra)


def test_a_summary_gives_the_errors_of_results_and_not_of_their_hidden_sums():
    def results(people, bonus):
        return people.corr(), bonus * 0.3

    plan = fhe.plan(results, patients()[["age", "income"]], np.linspace(0, 1, 61), intervals={})
    assert plan.summary().endswith(f"estimated error unknown, {plan.error[1]:.2g}")
    kept = []
    plan = fhe.plan(lambda x: kept.append(x * x), (4,), interval=(-1, 1))
    assert plan.summary().endswith("estimated error unknown")


@pytest.mark.parametrize(
    ("second", "function"),
    [
        ([1, None], lambda t: t.mean()),
        (pd.Categorical(["x", "y"]), lambda t: t.a.mean()),
        ([1, 3], lambda t: t.corr()),
        ([1, 3], lambda t: t["b"].sum()),
    ],
)
def test_a_frame_that_fails_as_an_array_is_told_how_to_be_a_table(second, function):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": second})
    with pytest.raises(Exception, match=r"as a table, pass intervals=\{\}"):
        fhe.plan(function, frame)
    require_same(fhe.plan(function, frame, intervals={}).result, function(frame), atol=1e-4)


def test_eager_order_statistics_bootstrap(device):
    ctx = fhe.Context(insecure(13, bootstrap=True), device)
    secret, frame = ctx.keygen(), pd.DataFrame({"n": [2, 0, 1, 2]})
    table = fhe.table(ctx, frame, {"n": (0, 2)})
    for function in (lambda t: t[t.n < 2].n.median(), lambda t: t.n.max()):
        assert secret.decrypt(function(table)) == function(frame)


def test_stored_files(device):
    def stored(name, **options):
        return fhe.load(STORED / name, allow_insecure=True, **options)

    frame, ctx = pd.DataFrame({"x": [1.5, None, 4]}), stored("1/context.fhe", device=device)
    secret = stored("1/secret.fhe", context=ctx)
    require_same(secret.decrypt(stored("2/table.fhe", context=ctx)), frame, atol=1e-2)
    require_same(stored("2/table-plan.fhe").simulate(frame), frame.mean())
    found = stored("2/estimator.fhe").simulate(pd.DataFrame({"city": ["Lima", "Oslo"]}))
    require_same(found, np.array([3.0, 1.0]))
