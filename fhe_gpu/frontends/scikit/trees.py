"""The trees of every kind of ensemble, in one form."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...frames.fields import pandas
from .names import name_of, refuse

_SINGLE = "DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor"
_FORESTS = "RandomForestClassifier RandomForestRegressor ExtraTreesClassifier ExtraTreesRegressor"
_OBJECTIVES = {
    **dict.fromkeys(["binary:logistic", "reg:logistic"], "logistic"),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], "softmax"),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], "exp"),
    **{
        f"reg:{loss}error": "identity"
        for loss in ("squared", "squaredlog", "absolute", "pseudohuber", "quantile")
    },
}


class Tree(NamedTuple):
    """By node. A leaf has -1 for its children."""

    left: Array
    right: Array
    feature: Array
    threshold: Array  # as the library has it
    boundary: Array  # the largest double that goes left, after the library's rounding
    values: Array  # a row of outputs for each node

    def predicted(self, rows: Array) -> Array:
        nodes = np.zeros(len(rows), int)
        while len(inner := np.flatnonzero(self.left[nodes] >= 0)):
            at = nodes[inner]
            goes_left = rows[inner, self.feature[at]] <= self.boundary[at]
            nodes[inner] = np.where(goes_left, self.left[at], self.right[at])
        return self.values[nodes]


class Ensemble(NamedTuple):
    """Its result is ``link`` of the sum of its trees and its base."""

    trees: Sequence[Tree]
    base: Array
    link: str
    votes: bool = False  # the sum is the chances of the classes

    def raw(self, rows: Array) -> Array:
        return self.base + sum(tree.predicted(rows) for tree in self.trees)


def ensemble_of(model: Any) -> Ensemble | None:
    name, is_classifier = name_of(model), hasattr(model, "classes_")
    if name in f"{_SINGLE} {_FORESTS}".split():
        if is_classifier and model.n_outputs_ > 1:
            refuse(model, "with several targets")
        members = [each.tree_ for each in getattr(model, "estimators_", [model])]
        values = (tree.value.reshape(tree.node_count, -1) for tree in members)
        shares = (
            v / (v.sum(1, keepdims=True) if is_classifier else 1) / len(members) for v in values
        )
        return Ensemble(list(map(_of_scikit, members, shares)), 0.0, "identity", is_classifier)
    if name in ("GradientBoostingClassifier", "GradientBoostingRegressor"):
        return _boosted(model)
    if name in ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"):
        return _binned(model)
    if name in ("XGBClassifier", "XGBRegressor", "XGBRFClassifier", "XGBRFRegressor"):
        return _of_xgboost(model)
    return None


def _link(outputs: int) -> str:
    return "logistic" if outputs == 1 else "softmax"


def _below(singles: Array) -> Array:
    """The largest double that rounds to a float32 below each of these."""
    before = np.nextafter(singles, np.float32(-np.inf))
    middle = (singles.astype(float) + before) / 2
    return np.where(middle.astype(np.float32) < singles, middle, np.nextafter(middle, -np.inf))


def _of_scikit(tree: Any, values: Array) -> Tree:
    """It goes left where float32(x) <= threshold."""
    single = tree.threshold.astype(np.float32)
    above = np.where(single > tree.threshold, single, np.nextafter(single, np.float32(np.inf)))
    boundary = np.where(np.isinf(tree.threshold), np.inf, _below(above))
    children = tree.children_left, tree.children_right
    return Tree(*children, tree.feature, tree.threshold, boundary, values)


def _boosted(model: Any) -> Ensemble:
    if model.init_ != "zero" and not name_of(model.init_).startswith("Dummy"):
        refuse(model, f"with init={type(model.init_).__name__}")
    outputs, is_classifier = np.eye(model.estimators_.shape[1]), hasattr(model, "classes_")
    trees = [
        _of_scikit(member.tree_, model.learning_rate * member.tree_.value[:, 0] * outputs[k])
        for (_, k), member in np.ndenumerate(model.estimators_)
    ]
    link = "doubled" if model.loss == "exponential" else _link(len(outputs))
    ensemble, row = Ensemble(trees, 0.0, link if is_classifier else "identity"), _any_row(model)
    found = (model.decision_function if is_classifier else model.predict)(row)
    return ensemble._replace(base=np.ravel(found) - ensemble.raw(np.asarray(row))[0])


def _any_row(model: Any) -> Any:
    row, names = np.zeros((1, model.n_features_in_)), getattr(model, "feature_names_in_", None)
    return row if names is None else pandas().DataFrame(row, columns=names)


def _binned(model: Any) -> Ensemble:
    """scikit-learn has no public view of these trees."""
    if model.is_categorical_ is not None:
        refuse(model, "with categorical features", "Put a OneHotEncoder before it")
    if not isinstance(model.loss, str):
        refuse(model, "with a loss of its own")
    outputs, trees = np.eye(model.n_trees_per_iteration_), []
    for members in vars(model)["_predictors"]:
        for nodes, output in zip((member.nodes for member in members), outputs, strict=True):
            left, right = (
                np.where(nodes["is_leaf"], -1, nodes[side].astype(int))
                for side in ("left", "right")
            )
            threshold, values = nodes["num_threshold"], np.outer(nodes["value"], output)
            trees.append(Tree(left, right, nodes["feature_idx"], threshold, threshold, values))
    links = {"log_loss": _link(len(outputs)), "poisson": "exp", "gamma": "exp"}
    base = np.ravel(vars(model)["_baseline_prediction"])
    return Ensemble(trees, base, links.get(model.loss, "identity"))


def _of_xgboost(model: Any) -> Ensemble:
    """It goes left where float32(x) < threshold."""
    booster = model.get_booster()
    booster = booster[: model.best_iteration + 1] if hasattr(model, "best_iteration") else booster
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective, described = learner["objective"]["name"], learner["gradient_booster"]
    if described["name"] != "gbtree":
        refuse(model, f"with booster={described['name']!r}")
    if objective not in _OBJECTIVES:
        refuse(model, f"with objective={objective!r}")
    if model.missing is not None and not np.isnan(model.missing):
        refuse(model, f"with missing={model.missing!r}")
    groups, trees = described["model"]["tree_info"], []
    for tree, output in zip(
        described["model"]["trees"], np.eye(max(groups) + 1)[groups], strict=True
    ):
        if any(tree["split_type"]):
            refuse(model, "with categorical features", "Put a OneHotEncoder before it")
        if int(tree["tree_param"]["size_leaf_vector"]) > 1:
            refuse(model, "with multi_strategy='multi_output_tree'")
        numbers = np.array(tree["split_conditions"], np.float32)  # a leaf has its value there
        shape = (
            np.array(tree[key]) for key in ("left_children", "right_children", "split_indices")
        )
        doubles = numbers.astype(float)
        trees.append(Tree(*shape, doubles, _below(numbers), np.outer(doubles, output)))  # type: ignore[call-arg]
    ensemble, row = Ensemble(trees, 0.0, _OBJECTIVES[objective]), _any_row(model)
    found = model.predict(row, output_margin=True)
    return ensemble._replace(base=np.ravel(found) - ensemble.raw(np.asarray(row))[0])
