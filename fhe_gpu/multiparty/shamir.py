"""Shares of which any t make up the secret, and their way to each party through the aggregator.

It follows Mouchet, Bertrand and Hubaux, "An Efficient Threshold Access-Structure for RLWE-Based
Multiparty Homomorphic Encryption" (2023). Party i deals f_i(j) to party j, for a random polynomial
f_i of degree t - 1 with f_i(0) = s_i, and j keeps the sum. Parties are numbered from 1.

The paper assumes private channels. Here each value travels under a one-time pad, whose seed is
encrypted for j alone, with a ring-LWE key that serves nothing else.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..backend import Array
from ..backend.base import fresh_seed
from ..params import Parameters, Primes
from ..params.access import key_primes
from ..params.chain import spanned
from ..rlwe import Secret
from ..rlwe.encryption import mask
from ..rns import Ring

_SEED_BITS = 256


def share_primes(params: Parameters) -> Primes:
    return spanned(params.levels)


def envelope_primes(params: Parameters) -> Primes:
    return (max(key_primes(params)),)


def uniform(ring: Ring, primes: Primes, items: int, seed: bytes) -> Array:
    out = ring.backend.words(len(primes), items, 1)
    ring.kernels.uniform(ring.basis(primes), out, seed)
    return out


def address(ring: Ring, params: Parameters, key: Array, seed: bytes) -> Array:
    """The public key (e - a z, a) of the ternary z."""
    primes = envelope_primes(params)
    return mask(ring, primes, ring.from_reals(primes, key), ring.noise(primes, 1, 1), seed)[0]


def dealt(
    ring: Ring, params: Parameters, secret: Array, threshold: int, addresses: Array
) -> tuple[Array, Array]:
    """For each party, its padded value, and the envelope with the seed of the pad."""
    primes, count = share_primes(params), addresses.shape[1]
    terms = [ring.from_reals(primes, secret)]
    terms += [uniform(ring, primes, 1, fresh_seed()) for _ in range(threshold - 1)]
    padded, seeds = ring.backend.words(len(primes), count, 1), [fresh_seed() for _ in range(count)]
    for j, seed in enumerate(seeds):
        weighted = [(term, ((j + 1) ** k, 0)) for k, term in enumerate(terms)]
        weighted.append((uniform(ring, primes, 1, seed), (1, 0)))
        ring.combine(primes, weighted, out=padded[:, j : j + 1])
    return padded, _sealed(ring, envelope_primes(params), addresses, seeds)


def _sealed(ring: Ring, primes: Primes, addresses: Array, seeds: Sequence[bytes]) -> Array:
    """v * address + (e0, e1) + (bits * q / 2, 0), for a ternary v."""
    count = len(seeds)
    bits = np.zeros((count, ring.n))
    bits[:, :_SEED_BITS] = np.unpackbits(np.frombuffer(b"".join(seeds), np.uint8)).reshape(
        count, -1
    )
    message = ring.from_reals(primes, ring.backend.keep(bits * (primes[0] // 2)))
    payload = ring.add(primes, ring.noise(primes, count, 2), message)
    return ring.multiply(primes, addresses, ring.from_reals(primes, ring.ternary(count)), payload)


def received(ring: Ring, params: Parameters, key: Array, padded: Array, envelopes: Array) -> Array:
    """A party's share, from the sum of its padded values and each dealer's envelope."""
    primes, (q,) = share_primes(params), envelope_primes(params)
    phases = ring.backend.export(
        ring.to_reals((q,), Secret(ring, key).phase((q,), envelopes)), "numpy"
    )
    for bits in abs(phases[:, :_SEED_BITS]) > q / 4:
        pad = uniform(ring, primes, 1, np.packbits(bits).tobytes())
        padded = ring.add(primes, padded, pad, subtract=True)
    return padded


def lagrange(primes: Primes, own: int, present: Sequence[int]) -> list[int]:
    """For each prime, the factor that makes the shares of those present add up to the secret."""
    others = [j for j in present if j != own]
    above, below = math.prod(others), math.prod(j - own for j in others)
    return [above * pow(below, -1, q) % q for q in primes]
