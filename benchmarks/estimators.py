"""Estimators of every family against their clear results, on held-out rows of scikit-learn's data.

The rows are encrypted at 128-bit security.
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn import cluster, datasets, ensemble, linear_model, neural_network, svm, tree
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import fhe_gpu as fhe

from .turns import gpu, in_turns

BATCH = 4


def families() -> dict[str, tuple[Any, Any]]:
    """A classifier and a regressor of each, with the library's defaults."""

    def scaled(*steps: Any) -> Any:
        return make_pipeline(StandardScaler(), *steps)

    def seeded(module: Any, name: str) -> tuple[Any, Any]:
        classifier, regressor = (
            getattr(module, name + kind) for kind in ("Classifier", "Regressor")
        )
        return classifier(random_state=0), regressor(random_state=0)

    kernels = ("linear", "poly", "rbf")
    return {
        "linear": (scaled(linear_model.LogisticRegression()), scaled(PCA(5), linear_model.Ridge())),
        "perceptron": tuple(map(scaled, seeded(neural_network, "MLP"))),
        **{f"SVM, {k}": (scaled(svm.SVC(kernel=k)), scaled(svm.SVR(kernel=k))) for k in kernels},
        "k-means": (cluster.KMeans(random_state=0), None),
        "tree": seeded(tree, "DecisionTree"),
        "random forest": seeded(ensemble, "RandomForest"),
        "extra trees": seeded(ensemble, "ExtraTrees"),
        "gradient boosting": seeded(ensemble, "GradientBoosting"),
        "histogram boosting": seeded(ensemble, "HistGradientBoosting"),
        "XGBoost": (XGBClassifier(), XGBRegressor()),
    }


def measure() -> dict[str, Any]:
    return in_turns({name: partial(_measured, *pair) for name, pair in families().items()})


def _measured(classifier: Any, regressor: Any) -> dict[str, Any]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    row: dict[str, Any] = {}
    for data in ("breast_cancer", "wine", "digits"):
        found, expected = map(_labels, _results(classifier, data))
        row[f"{data}, clear labels, %"] = round(100 * np.mean(found == expected), 2)
    if regressor is not None:
        error = abs(np.subtract(*_results(regressor, "diabetes"))).max()
        share = error / np.ptp(datasets.load_diabetes().target)
        row["diabetes, worst error, % of the range"] = float(f"{100 * share:.2g}")
    return row


def _labels(results: Any) -> Any:
    if results.ndim > 1:
        return results.argmax(1)
    return results > 0 if results.dtype.kind == "f" else results


def _results(model: Any, data: str) -> tuple[Any, Any]:
    """With the clear results of the same method."""
    X, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    train, held_out, targets, _ = train_test_split(X, y, random_state=0)
    method = next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m))
    program = fhe.compile(model.fit(train, targets), train, method=method)
    with gpu():
        return _encrypted(program, held_out), getattr(model, method)(held_out)


def _encrypted(program: Any, rows: Any) -> Any:
    secret = fhe.Context(program.parameters, "cuda", progress=False).keygen(program)
    batches = (program.encrypt(secret, rows[i : i + BATCH]) for i in range(0, len(rows), BATCH))
    return np.concatenate([secret.decrypt(program(each)) for each in batches])
