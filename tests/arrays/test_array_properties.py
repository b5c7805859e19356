"""Seeded random programs on arrays of random shapes, against NumPy.

Many run in the clear, on tiny vectors that every shape straddles. Fewer run encrypted.
"""

import numpy as np
import pytest
from support import insecure
from support.clear import ClearMachine, require_holds
from support.programs import random_program

import fhe_gpu as fhe
from fhe_gpu.arrays.rehearsal import Rehearsal


@pytest.mark.parametrize("block", range(10))
def test_programs_in_the_clear(block):
    for seed in range(150 * block, 150 * (block + 1)):
        program, inputs, expected = random_program(seed, 100, 4)
        result = program(*map(ClearMachine(4 << seed % 6).array, inputs))
        assert result.dtype == expected.dtype, seed
        require_holds(result._held.data.values, result._held, expected, seed)


@pytest.fixture(scope="module")
def deep(device):
    ctx = fhe.Context(insecure(9), device)
    return ctx, ctx.keygen()


@pytest.mark.parametrize("seed", range(60))
def test_encrypted_programs(deep, seed):
    ctx, secret = deep
    program, inputs, expected = random_program(seed, 3000 if seed % 3 == 0 else 100, 2)
    arrays, rehearsal = [fhe.array(ctx, x) for x in inputs], Rehearsal(ctx.slots, ctx.params)
    result = program(*arrays)
    assert result.level == program(*(rehearsal.array(x._held.node()) for x in arrays)).level
    values = secret.decrypt(result)
    assert (values.shape, values.dtype) == (np.shape(expected), expected.dtype)
    np.testing.assert_allclose(values, expected, atol=2**-20 * max(1, np.abs(expected).max()))
