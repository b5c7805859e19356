"""Training under encryption, against the same steps in the clear and against scikit-learn."""

from unittest import mock

import numpy as np
import pytest
from sklearn import datasets, linear_model
from support import insecure, precision_bits

import fhe_gpu as fhe
from fhe_gpu.ckks.dry_run import DryRun
from fhe_gpu.workloads import LogisticRegression


def tumours():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    return 2 * (X - X.min(axis=0)) / np.ptp(X, axis=0) - 1, y


@pytest.mark.parametrize("iterations", [32, 500])
def test_in_the_clear_it_agrees_with_scikit_learn(iterations):
    X, y = tumours()
    chances = LogisticRegression(iterations=iterations).fit(X, y).predict_proba(X)
    assert (
        np.mean(chances.argmax(axis=1) == linear_model.LogisticRegression().fit(X, y).predict(X))
        > 0.96
    )


def test_encrypted_training_shares_its_bootstraps(device):
    ctx, (X, y) = fhe.Context(insecure(13, bootstrap=True), device), tumours()
    secret, options = ctx.keygen(), {"iterations": 7, "batch_size": 256}
    call = fhe.Bootstrapper.__call__
    with mock.patch.object(fhe.Bootstrapper, "__call__", autospec=True, side_effect=call) as boot:
        model = LogisticRegression(**options).fit(LogisticRegression.encrypt(ctx, X, y))
    sizes = [len(call.args[1]) for call in boot.call_args_list]
    assert sizes == [2, 2, 1]
    clear = LogisticRegression(**options).fit(X, y)
    assert precision_bits(secret.decrypt(model.coef_), clear.coef_) > 15
    assert precision_bits(secret.decrypt(model.intercept_), clear.intercept_) > 15
    for rows in (X[:50], fhe.array(ctx, X[:50])):
        assert (
            precision_bits(secret.decrypt(model.predict_proba(rows)), clear.predict_proba(X[:50]))
            > 11
        )


def test_long_training_bootstraps_only_to_the_levels_of_two_iterations():
    ctx = fhe.Context._of(dry_run := DryRun(insecure(13, bootstrap=True)))
    dry_run.declare(dict.fromkeys(range(1, 2048), 28))
    model, call = LogisticRegression(iterations=20, batch_size=256), fhe.Bootstrapper.__call__
    with mock.patch.object(fhe.Bootstrapper, "__call__", autospec=True, side_effect=call) as boot:
        model.fit(LogisticRegression.encrypt(ctx, *tumours()))
    assert [call.args[0].level for call in boot.call_args_list][:7] == [12] * 7


@pytest.mark.parametrize(
    ("rows", "features", "batch_size"), [(1, 1, 4), (37, 3, 10), (100, 40, 64)]
)
def test_any_shape_from_separate_encrypted_features_and_labels(
    device, rows, features, batch_size, rng
):
    X, y = rng.uniform(-1, 1, (rows, features)), rng.integers(2, size=rows)
    ctx, model = (
        fhe.Context(insecure(14), device),
        LogisticRegression(iterations=2, batch_size=batch_size),
    )
    secret = ctx.keygen()
    weights = secret.decrypt(model.fit(fhe.array(ctx, X), fhe.array(ctx, y)).coef_)
    assert precision_bits(weights, model.fit(X, y).coef_) > 22


def test_refusals(ctx):
    X, y = tumours()
    for call, error, message in [
        (lambda: LogisticRegression().fit(X * 3, y), ValueError, "Scale them"),
        (lambda: LogisticRegression().fit(X, y + 1), ValueError, "0 or 1"),
        (lambda: LogisticRegression().fit(X, y[1:]), ValueError, "shape"),
        (lambda: LogisticRegression().fit(X), TypeError, "labels"),
        (lambda: LogisticRegression(iterations=0).fit(X, y), ValueError, "iterations"),
        (lambda: LogisticRegression(learning_rate=30).fit(X, y), ValueError, "diverged"),
        (lambda: LogisticRegression().predict_proba(X), fhe.FHEError, "fit first"),
        (lambda: LogisticRegression().fit(X, y).predict_proba(X[:, 1:]), ValueError, "rows, 30"),
        (
            lambda: LogisticRegression().fit(LogisticRegression.encrypt(ctx, X, y)),
            fhe.DepthError,
            "training needs",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.gpu
def test_chances_after_the_default_training():
    ctx, (X, y) = fhe.Context(insecure(13, bootstrap=True), "cuda"), tumours()
    secret, clear = ctx.keygen(), LogisticRegression().fit(X, y)
    model = LogisticRegression().fit(LogisticRegression.encrypt(ctx, X, y))
    assert abs(secret.decrypt(model.predict_proba(X)) - clear.predict_proba(X)).max() < 2**-9


def test_encrypted_labels_that_cannot_be_0_and_1_are_refused(ctx):
    with pytest.raises(ValueError, match=r"must be 0 or 1, but lie in \[1, 2\]"):
        LogisticRegression().fit(np.zeros((2, 2)), fhe.array(ctx, [1, 2], interval=(1, 2)))
