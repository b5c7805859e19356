"""Encrypted least squares, against scikit-learn on raw columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from support import insecure
from support.frames import INTERVALS, patients

import fhe_gpu as fhe
from fhe_gpu.workloads import LinearRegression, Ridge


def require_fit(found, X, y, model, bits):
    """Coefficients count in deviations, and the rest in those of the target."""
    (coefficients, intercept, predictions), model = found, model.fit(X, y)
    assert abs((coefficients - model.coef_) * np.std(X, 0)).max() < 2.0**-bits * y.std()
    assert abs(intercept - model.intercept_) < 2.0 ** (3 - bits) * y.std()
    assert abs(predictions - model.predict(X)).max() < 2.0**-bits * y.std()


def fitted(model, X, y):
    model.fit(X, y)
    return model.coef_, model.intercept_, model.predict(X)


def test_raw_columns_in_a_plan():
    frame = load_diabetes(as_frame=True, scaled=False).frame

    def train(t):
        return fitted(LinearRegression(), t.drop(columns="target"), t.target)

    plan = fhe.plan(train, frame, intervals={}, complete=True, bootstrap=True)
    assert plan.parameters.scale_bits == 50
    X, y = frame.drop(columns="target"), frame.target
    require_fit(plan.result, X, y, linear_model.LinearRegression(), 12)


def test_ridge_skips_missing_and_filtered_rows_and_takes_categories():
    frame = patients(200)[["age", "weight", "plan", "smoker", "income"]]

    def train(t):
        t = t[~t.smoker].dropna()
        return fitted(Ridge(30), t[["age", "weight", "plan"]], t.income)

    intervals = {name: INTERVALS[name] for name in frame if name in INTERVALS}
    plan = fhe.plan(train, frame, intervals=intervals, bootstrap=True, scale_bits=50)
    rows = frame[~frame.smoker].dropna()
    X = pd.get_dummies(rows[["age", "weight", "plan"]], dtype=float)
    require_fit(plan.result, X, rows.income, linear_model.Ridge(30), 12)


def test_encrypted_arrays_with_no_intercept(device, rng):
    ctx = fhe.Context(insecure(13, bootstrap=True), device)
    secret, X = ctx.keygen(), rng.uniform(-2, 8, (4, 1))
    y = 2 * X[:, 0] + rng.normal(0, 1, 4)
    rows, model = fhe.array(ctx, X, interval=(-2, 8)), Ridge(5, fit_intercept=False)
    found = fitted(model, rows, fhe.array(ctx, y, interval=(-20, 20)))
    require_fit(secret.decrypt(found), X, y, linear_model.Ridge(5, fit_intercept=False), 8)


def test_nearly_collinear_columns_are_reported(rng):
    frame = pd.DataFrame(rng.uniform(-1, 1, (64, 2)), columns=["a", "y"])
    frame["b"] = frame.a + 0.004 * frame.y
    with pytest.warns(fhe.AccuracyWarning, match="nearly collinear"):
        fhe.plan(
            lambda t: LinearRegression().fit(t[["a", "b"]], t.y).coef_,
            frame,
            intervals={},
            complete=True,
            bootstrap=True,
            scale_bits=40,
        )


def test_bad_calls_are_refused(ctx):
    X, y = fhe.array(ctx, np.eye(3), interval=(0, 1)), fhe.array(ctx, [1, 2], interval=(0, 2))
    with pytest.raises(ValueError, match="each of the 3 rows"):
        Ridge().fit(X, y)
    with pytest.raises(ValueError, match="needs intervals"):
        Ridge().fit(fhe.array(ctx, np.eye(2)), y)
    with pytest.raises(ValueError, match="alpha must be"):
        Ridge(-1).fit(X, y)
    with pytest.raises(TypeError, match="takes an encrypted table"):
        Ridge().fit(np.eye(2), y)
    with pytest.raises(fhe.FHEError, match="Call fit first"):
        Ridge().predict(X)
