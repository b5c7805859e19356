"""Fitted estimators, against their own results on held-out rows."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster, compose, datasets, decomposition, ensemble, neighbors, svm, tree
from sklearn import linear_model as linear
from sklearn import neural_network as neural
from sklearn import preprocessing as pre
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from support import insecure
from xgboost import XGBClassifier, XGBRegressor

import fhe_gpu as fhe

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def scaled(*steps):
    return make_pipeline(pre.StandardScaler(), *steps)


SEEDED, FEW = {"random_state": 0}, {"random_state": 0, "n_estimators": 10}
BOOTSTRAPPED = fhe.Parameters(13, bootstrap=True)
CLASSIFIERS = {
    "logistic": ("breast_cancer", scaled(linear.LogisticRegression())),
    "softmax": ("wine", scaled(decomposition.PCA(4, whiten=True), linear.LogisticRegression())),
    "one versus rest": ("wine", scaled(linear.SGDClassifier("log_loss", alpha=0.1, **SEEDED))),
    "ridge": ("digits", make_pipeline(pre.MaxAbsScaler(), linear.RidgeClassifier())),
    "linear": ("wine", make_pipeline(pre.RobustScaler(), svm.LinearSVC())),
    "relu": ("breast_cancer", scaled(neural.MLPClassifier((8, 8), max_iter=40, **SEEDED))),
    "rbf": ("breast_cancer", svm.SVC()),
    "votes": ("wine", scaled(svm.SVC(kernel="linear"))),
    "duels": ("wine", scaled(svm.NuSVC(kernel="poly", coef0=1, decision_function_shape="ovo"))),
    "tree": ("digits", tree.DecisionTreeClassifier(**SEEDED)),
    "forest": ("digits", ensemble.RandomForestClassifier(**FEW)),
    "extra": ("wine", scaled(decomposition.PCA(3), ensemble.ExtraTreesClassifier(**FEW))),
    "boosted": ("breast_cancer", ensemble.GradientBoostingClassifier(loss="exponential", **FEW)),
    "binned": ("breast_cancer", ensemble.HistGradientBoostingClassifier(max_iter=5)),
    "xgboost": ("wine", XGBClassifier(n_jobs=1, **FEW)),
}
REGRESSORS = {
    "lasso": linear.Lasso(0.1),
    "poisson": linear.PoissonRegressor(alpha=0.01),
    "tanh": scaled(neural.MLPRegressor(activation="tanh", max_iter=20, **SEEDED)),
    "rbf": scaled(svm.SVR(C=100)),
    "forest": ensemble.RandomForestRegressor(**FEW),
    "boosted": make_pipeline(pre.MinMaxScaler(), ensemble.GradientBoostingRegressor(**FEW)),
    "binned": ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=10),
    "xgboost": XGBRegressor(n_jobs=1, **FEW),
}


@cache
def split(name):
    rows, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    return train_test_split(rows, targets, test_size=64, random_state=0)[:3]


def labels(scores):
    return scores.argmax(1) if scores.ndim > 1 else scores > 0


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers(name):
    (train, held_out, targets), model = split(CLASSIFIERS[name][0]), CLASSIFIERS[name][1]
    given = BOOTSTRAPPED if name in ("one versus rest", "relu", "xgboost") else None  # for speed
    found = fhe.compile(model.fit(train, targets), train, parameters=given).simulate(held_out)
    expected = getattr(model, "predict_proba", None) or model.decision_function
    np.testing.assert_allclose(found, expected(held_out).astype(float), atol=1e-3, strict=True)
    assert (labels(found) == labels(expected(held_out))).all()


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressors(name):
    (train, held_out, targets), model = split("diabetes"), REGRESSORS[name]
    if name == "binned":  # some rows lie within a double's rounding of its thresholds
        below, above = (model.fit(train, targets).predict(held_out + e) for e in (-1e-15, 1e-15))
        held_out = held_out[below == above]
    found = fhe.compile(model.fit(train, targets), train, pack=8).simulate(held_out)
    np.testing.assert_allclose(found, model.predict(held_out), atol=2e-4 * np.ptp(targets))


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(4, **SEEDED),  # whose votes tie
        scaled(svm.SVC()),
        scaled(linear.LogisticRegression()),
        cluster.KMeans(5, **SEEDED),
    ],
)
def test_predict_gives_the_labels_themselves(model):
    train, held_out, targets = split("wine")
    model.fit(train, np.array(["red", "white", "rosé"])[targets])
    found = fhe.compile(model, train, method="predict", parameters=BOOTSTRAPPED).simulate(held_out)
    np.testing.assert_array_equal(found, model.predict(held_out), strict=True)


@pytest.mark.parametrize("last", [decomposition.PCA(3), cluster.KMeans(3, **SEEDED)])
def test_transform(last):
    train, held_out, _ = split("wine")
    model = scaled(last).fit(train)
    program = fhe.compile(model, train, method="transform", parameters=BOOTSTRAPPED)
    np.testing.assert_allclose(program.simulate(held_out), model.transform(held_out), atol=1e-2)


@pytest.mark.parametrize("kind", [tree.DecisionTreeRegressor, XGBRegressor])
def test_thresholds_are_decided_as_in_the_clear(kind):
    """Whole numbers exactly, also at a threshold; and other values at it, or 2^-14 of the interval
    away. Values far outside the samples are clipped.
    """
    whole = np.arange(0, 3_000_000, 500_002)[:, None]
    model = kind().fit(whole, np.arange(6) % 2)
    rows = np.r_[np.add.outer(np.arange(0, 3_000_000, 250_001), [-1, 0, 1]).ravel(), 10**9][:, None]
    program = fhe.compile(model, whole)
    np.testing.assert_allclose(program.simulate(rows), model.predict(rows), atol=1e-3)
    with pytest.raises(ValueError, match="must hold whole numbers"):
        program.simulate([[0.5]])

    model = kind().fit(values := np.arange(0, 8, 2)[:, None] / 10, np.arange(4) % 2)
    rows = np.add.outer(np.arange(-3, 9) / 10, [-(2.0**-14), 0, 2.0**-14]).reshape(-1, 1)
    found = fhe.compile(model, values).simulate(rows)
    np.testing.assert_allclose(found, model.predict(rows), atol=1e-3)


def test_targets_of_unlike_sizes_keep_their_digits():
    train, held_out, targets = split("diabetes")
    model = linear.Ridge().fit(train, np.outer(targets, [1e-3, 1e7]))
    found = fhe.compile(model, train).simulate(held_out)
    np.testing.assert_allclose(found, model.predict(held_out), rtol=1e-6)


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"c{i}" for i in range(rows)],
            "income": rng.uniform(1e4, 2e5, rows),
            "city": rng.choice(["Oslo", "Lima", "Pune", "Graz"], rows, p=[0.5, 0.4, 0.05, 0.05]),
            "age": rng.integers(18, 90, rows),
            "plan": pd.Categorical(rng.choice(["basic", "plus"], rows)),
        }
    )
    return frame, frame.income / 1e4 + frame.age * (frame.city == "Oslo") + 9 * (
        frame.plan == "plus"
    )


def columns(**options):
    return compose.make_column_transformer(
        (pre.OneHotEncoder(**options), ["city", "plan"]),
        (make_pipeline(pre.StandardScaler()), ["income"]),
        ("passthrough", [3]),
    )


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    "options",
    [
        {"handle_unknown": "ignore"},
        {"handle_unknown": "ignore", "drop": "first"},
        {"handle_unknown": "infrequent_if_exist", "min_frequency": 20, "drop": "if_binary"},
    ],
)
def test_frames_go_by_their_names(options):
    (frame, targets), (other, _) = customers(100, 0), customers(20, 1)
    other.loc[0, "city"] = "Rome"
    for last in (linear.Ridge(), tree.DecisionTreeRegressor(max_depth=4)):
        model = make_pipeline(columns(**options), last).fit(frame, targets)
        found = fhe.compile(model, frame).simulate(other[other.columns[::-1]])
        np.testing.assert_allclose(found, model.predict(other), atol=1e-2)


def copied(x, **options):
    x.save(file := io.BytesIO())
    return fhe.load(io.BytesIO(file.getvalue()), allow_insecure=True, **options)


def test_encrypted_trees_with_their_files(device):
    (frame, targets), (other, _) = customers(100, 0), customers(7, 1)
    model = make_pipeline(columns(), ensemble.GradientBoostingRegressor(**FEW)).fit(frame, targets)
    program = fhe.compile(model, frame, pack=8, parameters=insecure(30))
    ctx, interface = fhe.Context(program.parameters, device), copied(program.interface)
    secret = ctx.keygen(interface)
    found = secret.decrypt(copied(program)(interface.encrypt(ctx, other)))
    np.testing.assert_allclose(found, model.predict(other), atol=2e-4 * np.ptp(targets))
    for bad, message in [
        (other.assign(city="Rome"), "'city' has the unknown category 'Rome'"),
        (other.drop(columns="age"), "no column 'age'"),
        (other.assign(income=np.nan), "in the column 'income'"),
    ]:
        with pytest.raises(ValueError, match=message):
            interface.encrypt(ctx, bad)


def test_encrypted_labels_and_rows_far_from_the_samples(device):
    train, held_out, targets = split("breast_cancer")
    model = scaled(linear.LogisticRegression()).fit(train, np.array(["ill", "well"])[targets])
    program = copied(fhe.compile(model, train, method="predict", bits=8, parameters=insecure(14)))
    ctx = fhe.Context(program.parameters, device)
    secret, rows = ctx.keygen(program), held_out[abs(model.decision_function(held_out)) > 3][:4]
    assert list(secret.decrypt(program(program.encrypt(ctx, rows)))) == list(model.predict(rows))
    with pytest.raises((fhe.FHEError, fhe.AccuracyWarning), match="the scores, which is scaled"):
        secret.decrypt(program(program.encrypt(ctx, rows[:1] * 30)))


class Rounded(linear.Ridge):
    def predict(self, X):
        return super().predict(X).round()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (neighbors.KNeighborsClassifier(), "KNeighborsClassifier cannot"),
        (make_pipeline(pre.Normalizer(), svm.SVC()), "Normalizer cannot"),
        (make_pipeline(pre.MinMaxScaler(clip=True), svm.SVC()), "MinMaxScaler with clip=True"),
        (svm.SVC(kernel="sigmoid"), "SVC with kernel='sigmoid'"),
        (scaled(pre.OneHotEncoder()), "OneHotEncoder after another"),
        (Rounded(), "Rounded cannot"),
        (XGBClassifier(booster="dart", n_estimators=2), "booster='dart'"),
    ],
)
def test_anything_else_is_refused_by_name(model, message):
    train, _, targets = split("wine")
    with pytest.raises(ValueError, match=message):
        fhe.compile(model.fit(train, targets), train)


def test_bad_calls_are_refused():
    train, _, targets = split("wine")
    with pytest.raises(NotFittedError):
        fhe.compile(svm.SVC(), train)
    model = linear.Ridge().fit(train, targets)
    with pytest.raises(ValueError, match="must be one of 'predict'"):
        fhe.compile(model, train, method="predict_proba")
    with pytest.raises(ValueError, match=r"shape \(n, 13\)"):
        fhe.compile(model, train[:, :5])
