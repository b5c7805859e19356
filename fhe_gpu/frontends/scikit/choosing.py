"""Parameters for an estimator, whose signs often just fill the largest ring of a network."""

from contextlib import suppress

from ...compiler import search
from ...compiler.compiled import Compiled
from ...compiler.graph import Node
from ...compiler.keys import Demand, key_bytes
from ...errors import DepthError
from ...params import Parameters

_OUTLIER = 2.0**12  # times the samples' outputs, that the last level holds
_MANY_DIGITS = 6  # which make a chain's keys slow and large
_BITS_OF_A_BOOTSTRAP = 440, 520, 600  # of modulus that it leaves
_A_KEY_BYTE = 2e-3 / 2**30  # in seconds of each call


def cheapest(x: Node, y: Node, pack: int, given: Parameters | None, scale_bits: int) -> Compiled:
    first = search.best_parameters([x], {}, [y], [_OUTLIER], pack, given, scale_bits)
    if given or not (first.params.bootstrap or first.params.dnum >= _MANY_DIGITS):
        return first
    found = [first] * (first.params.scale_bits == scale_bits)
    others = [search.fitting(first.circuit.depth, scale_bits, search.LARGEST_RING + 1)]
    if not (found and first.params.bootstrap):
        depths = (bits // scale_bits for bits in _BITS_OF_A_BOOTSTRAP)
        others += [Parameters(depth, scale_bits=scale_bits, bootstrap=True) for depth in depths]
    for params in filter(None, others):
        with suppress(DepthError):
            found.append(search.best_parameters([x], {}, [y], [_OUTLIER], pack, params))
    return min(found, key=_price)


def _price(compiled: Compiled) -> float:
    keys = Demand(compiled.params).add(compiled.schedule).all_keys()
    return compiled.estimate + _A_KEY_BYTE * key_bytes(compiled.params, keys)
