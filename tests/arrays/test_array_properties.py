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
from fhe_gpu.compiler.accuracy import Setting
from fhe_gpu.compiler.ranges import Range


@pytest.mark.parametrize("block", range(10))
def test_programs_in_the_clear(block):
    for seed in range(150 * block, 150 * (block + 1)):
        program, inputs, expected = random_program(seed, 100, 4)
        result = program(*map(ClearMachine(4 << seed % 6).array, inputs))
        assert result.dtype == expected.dtype, seed
        require_holds(result._held.data.values, result._held.port, expected, seed)


@pytest.mark.parametrize("block", range(5))
def test_scaled_programs_in_the_clear(block):
    """Arguments of other sizes and offsets, some with an interval for each column."""
    for seed in range(3000 + 150 * block, 3150 + 150 * block):
        (program, inputs, _), rng = random_program(seed, 100, 3), np.random.default_rng(seed)
        machine, arrays, values = ClearMachine(4 << seed % 6, seed % 2 == 0), [], []
        for x in inputs:
            size = 10.0 ** rng.uniform(-3, 3, x.shape[-1:] if rng.random() < 0.3 else ())
            centre = size * rng.choice([0, 0, 1, -1000]) * (not np.iscomplexobj(x))
            values.append(np.asarray(x * size + centre))
            known = Range.checked((centre - size, centre + size), x.shape, np.iscomplexobj(x))
            arrays.append(machine.array(values[-1], known))
        result, expected = program(*arrays)._held, program(*values)
        largest = max(1, result.range.hull.radius, *(abs(x).max() ** 2 for x in values))
        require_holds(result.data.values, result.port, expected, seed, 1e-11 * largest)
        real, slack = abs(expected) if result.is_complex else expected, 1e-11 * largest
        assert np.all((result.range.low - slack <= real) & (real <= result.range.high + slack)), (
            seed
        )


@pytest.fixture(scope="module")
def deep(device):
    ctx = fhe.Context(insecure(9), device)
    return ctx, ctx.keygen()


@pytest.mark.filterwarnings("ignore:the result is zero")
@pytest.mark.parametrize("seed", range(60))
def test_encrypted_programs(deep, seed):
    ctx, secret = deep
    program, inputs, expected = random_program(seed, 3000 if seed % 3 == 0 else 100, 2)
    arrays, rehearsal = (
        [fhe.array(ctx, x) for x in inputs],
        Rehearsal(ctx.slots, Setting(), ctx.params),
    )
    result = program(*arrays)
    assert (
        result.level
        == program(*(rehearsal.array(x._held.node(), x._held.private) for x in arrays)).level
    )
    values = secret.decrypt(result)
    assert (values.shape, values.dtype) == (np.shape(expected), expected.dtype)
    np.testing.assert_allclose(values, expected, atol=2**-20 * max(1, np.abs(expected).max()))
