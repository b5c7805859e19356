"""What several test modules share."""

import numpy as np

import fhe_gpu as fhe


def precision_bits(actual, expected):
    """Correct bits after the binary point, in the worst slot."""
    assert np.shape(actual) == np.shape(expected)
    return -np.log2(np.abs(actual - expected).max() + 1e-300)


def insecure(depth, log_n=12, **options):
    return fhe.Parameters(depth, log_n=log_n, security=None, **options)


def residues(rng, primes, items, parts, n):
    """Random words, with runs of the largest and the smallest residue."""
    q = np.array(primes, np.uint32).reshape(-1, 1, 1, 1)
    words = rng.integers(0, q, (len(primes), items, parts, n), np.uint32)
    words[..., : n // 8] = q - 1
    words[..., -n // 16 :] = 0
    return words


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.get()
