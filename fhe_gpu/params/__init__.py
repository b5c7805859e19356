"""Primes, the modulus chain and the security table."""

from .parameters import Parameters
from .primes import Primes

__all__ = ["Parameters", "Primes"]
