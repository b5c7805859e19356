"""Transciphering 512 KiB at 128-bit security. It needs the `cryptography` package."""

import time
from typing import Any

import numpy as np

import fhe_gpu as fhe


def measure() -> dict[str, Any]:
    return transciphering(fhe.Parameters(14, bootstrap=True), bits=[True, False])


def transciphering(params: fhe.Parameters, bits: list[bool]) -> dict[str, Any]:
    """One call for each form. The first also records the bootstrap's graph."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    ctx = fhe.Context(params, "cuda", progress=False)
    aes, rng = fhe.workloads.AesCtr(ctx), np.random.default_rng(0)
    secret, results = ctx.keygen(aes), {"parameters": str(ctx.params)}
    for as_bits in bits:
        key, counter, message = rng.bytes(16), rng.bytes(16), rng.bytes(512 << 10)
        data = Cipher(algorithms.AES(key), modes.CTR(counter)).encryptor().update(message)
        encrypted_key, start = aes.encrypt_key(secret, key), time.perf_counter()
        found = secret.decrypt(aes(encrypted_key, counter, data, bits=as_bits)).ravel()
        seconds, expected = time.perf_counter() - start, np.frombuffer(message, np.uint8)
        errors = abs(found - (np.unpackbits(expected) if as_bits else expected))
        results["as bits" if as_bits else "as bytes"] = {
            "s, with decryption": round(seconds, 2),
            "wrong values": int(np.sum(~(errors < 0.5))),
            "bits, worst value": round(float(-np.log2(errors.max())), 1),
        }
    return results
