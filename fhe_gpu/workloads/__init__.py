"""Whole applications."""

from .aes import AesCtr
from .logistic import LogisticRegression

__all__ = ["AesCtr", "LogisticRegression"]
