"""Polynomials in residue form: arithmetic, base conversion, ModDown and key switching."""

from .keyswitch import Hybrid, KeySwitcher, SwitchKey
from .klss import Klss, KlssShape
from .ring import Ring

__all__ = ["Hybrid", "KeySwitcher", "Klss", "KlssShape", "Ring", "SwitchKey"]
