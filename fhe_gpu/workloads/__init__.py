"""Whole applications."""

from .aes import AesCtr
from .linear import LinearRegression, Ridge
from .logistic import LogisticRegression

__all__ = ["AesCtr", "LinearRegression", "LogisticRegression", "Ridge"]
