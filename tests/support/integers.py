"""Polynomials as Python integers: the oracle for the kernels."""

import math

import numpy as np


def split(primes, values):
    """Coefficients as residues of shape (limbs, 1, 1, N)."""
    return np.array([[[[value % q for value in values]]] for q in primes], np.uint32)


def centred(primes, limbs):
    modulus = math.prod(primes)
    total = sum(
        limb.astype(object) * (modulus // q * pow(modulus // q, -1, q))
        for q, limb in zip(primes, limbs, strict=True)
    )
    return (total + modulus // 2) % modulus - modulus // 2


def evaluate(coefficients, point, q):
    value = 0
    for coefficient in reversed(coefficients.tolist()):
        value = (value * point + coefficient) % q
    return value


def negacyclic_product(a, b):
    """Of lists of words, by one product of long integers."""
    n, width = len(a), 12

    def pack(words):
        return int.from_bytes(b"".join(word.to_bytes(width, "little") for word in words), "little")

    data = (pack(a) * pack(b)).to_bytes(2 * n * width, "little")
    full = [int.from_bytes(data[i : i + width], "little") for i in range(0, len(data), width)]
    return [low - high for low, high in zip(full[:n], full[n:], strict=True)]
