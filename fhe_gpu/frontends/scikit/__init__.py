"""Fitted estimators of scikit-learn and XGBoost, as programs."""

from .compiling import compile_estimator, is_estimator

__all__ = ["compile_estimator", "is_estimator"]
