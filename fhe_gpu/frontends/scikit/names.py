"""Estimators go by their exact class, since a subclass may compute anything."""

from typing import Any, NoReturn


def name_of(estimator: Any) -> str:
    """Empty unless the class is scikit-learn's or XGBoost's own."""
    kind = type(estimator)
    return kind.__name__ if kind.__module__.partition(".")[0] in ("sklearn", "xgboost") else ""


def refuse(
    estimator: Any, how: str = "", cure: str = "docs/estimators.md lists what can"
) -> NoReturn:
    raise ValueError(f"{type(estimator).__name__}{how and ' '}{how} cannot run encrypted. {cure}.")


def dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix
