"""All that a device needs for one set of parameters, whoever's keys it computes with."""

import math
import threading
import weakref
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from ..backend import Backend
from ..backend.shortcuts import Shortcut
from ..params import Parameters
from ..params.access import scales
from ..params.chain import Levels
from ..params.digits import MAX_CONVERTED
from ..params.side_chain import SideChain
from ..rlwe import Encryptor
from ..rns import KeySwitcher, Klss, KlssShape, Ring
from ..rns.conversion import ModDown, missing_from
from ..rns.hoisting import Hoisting
from ..rns.ring import planned
from .encoder import Encoder

RingCache = weakref.WeakKeyDictionary[object, Any]


class DeviceRing:
    """Tables, the encoder and each level's plans. Plaintexts and encoded diagonals belong to it."""

    def __init__(self, params: Parameters, backend: Backend, klss: KlssShape | None = None) -> None:
        self.params, self.backend, self._klss = params, backend, klss
        self.ring = Ring(backend)
        self.hoisting = Hoisting(self.ring, params)
        self.switcher: KeySwitcher = Klss(self.ring, params, klss) if klss else self.hoisting
        self.encoder = Encoder(backend)
        self.encryptor = Encryptor(self.ring, params)
        self._cache: Callable[[], RingCache | None] = lambda: None

    def side_chain(self, levels: Levels) -> "DeviceRing":
        """With other levels, which the same key sets serve."""
        other = DeviceRing(SideChain(self.params, levels), self.backend, self._klss)
        other.encoder = self.encoder
        return other

    def cache(self) -> RingCache:
        """What each owner, such as a program, has encoded for this ring.

        The ring's evaluators hold it. Its values refer to the ring, so if the ring held it, the
        device's memory would wait for the garbage collector. For the same reason, no value may
        refer to an evaluator or to its owner.
        """
        with _live_lock:
            cache = self._cache()
            if cache is None:
                cache = RingCache()
                self._cache = weakref.ref(cache)
            return cache

    @planned
    def adding(self, level: int) -> Shortcut:
        with self.backend:
            return self.backend.shortcuts.add(self.ring.basis(self.params.levels[level]))

    @planned
    def rescaling(self, level: int) -> ModDown:
        before, after = self.params.levels[level], self.params.levels[level - 1]
        return ModDown(self.ring, before, after, missing_from(after, before))

    @planned
    def lowering(self, level: int, result_level: int, divisor: int) -> ModDown:
        """From one level's scale to another's over ``divisor``, as round(x * c / D).

        D has just enough of the dropped primes that the integer c has 53 bits.
        """
        before, after = self.params.levels[level], self.params.levels[result_level]
        scale, spare = scales(self.params), missing_from(after, before)
        multiplier = Fraction(scale[result_level]) / Fraction(scale[level])
        multiplier /= divisor * math.prod(missing_from(before, after))
        count = 0
        while multiplier < 2**53 and count < min(len(spare), MAX_CONVERTED):
            multiplier *= spare[count]
            count += 1
        return ModDown(self.ring, before, after, spare[:count], multiplier=round(multiplier))


_live = weakref.WeakValueDictionary[object, DeviceRing]()
_live_lock = threading.Lock()


def shared_ring(params: Parameters, backend: Backend, klss: KlssShape | None) -> DeviceRing:
    """The one that others in this process use, for as long as any of them does."""
    key = params, id(backend), tuple(klss.blocks) if klss else None
    with _live_lock:
        return _live.setdefault(key, DeviceRing(params, backend, klss))
