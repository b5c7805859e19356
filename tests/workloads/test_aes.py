"""Transciphering, against NIST's vectors and the `cryptography` package."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from support import insecure

import fhe_gpu as fhe
from fhe_gpu.compiler.circuit import Builder, Given
from fhe_gpu.compiler.schedule import scheduled
from fhe_gpu.compiler.simulation import Simulation
from fhe_gpu.workloads import AesCtr, aes, aes_circuit, rijndael

# NIST SP 800-38A, F.5.1 and F.5.2.
KEY = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")
COUNTER = bytes(range(0xF0, 0x100))
MESSAGE = bytes.fromhex(
    "6bc1bee22e409f96e93d7e117393172a ae2d8a571e03ac9c9eb76fac45af8e51"
    "30c81c46a35ce411e5fbc1191a0a52ef f69f2445df4f9b17ad2b417be66c3710"
)
CIPHERTEXT = bytes.fromhex(
    "874d6191b620e3261bef6864990db6ce 9806f66b7970fdff8617187bb9fffdff"
    "5ae4df3edbd5d35e5b4f09020db03eab 1e031dda2fbe03d1792170a0f3009cee"
)


def ctr(key, counter, data):
    return Cipher(algorithms.AES(key), modes.CTR(counter)).encryptor().update(data)


def as_blocks(message):
    return np.frombuffer(message + bytes(-len(message) % 16), np.uint8).reshape(-1, 16)


def keyed(device, depth):
    ctx = fhe.Context(fhe.Parameters(depth, bootstrap=True, log_n=12, security=None), device)
    circuit = AesCtr(ctx)
    return ctx, ctx.keygen(circuit), circuit


@pytest.fixture(scope="module")
def shallow(device):
    return keyed(device, 5)


def test_nist_vectors_through_the_schedule_with_its_noise(rng):
    """The encrypted run takes minutes on a CPU."""
    params, message = insecure(14, bootstrap=True), MESSAGE + rng.bytes(16 * 2000 + 5)
    data = CIPHERTEXT + ctr(KEY, COUNTER, message)[len(MESSAGE) :]
    given = aes._clear_operands(int.from_bytes(COUNTER, "big"), data, params.slots)

    class WithOperands(Simulation):
        def _result(self, step, x, *others):
            if isinstance(step.detail, Given):
                plain = np.reshape(given[step.detail.name](), (-1, params.slots, 1))
                return x + plain if step.op == "plus" else x * plain
            return super()._result(step, x, *others)

    ctx = fhe.Context(params, "cpu")
    key = ctx.keygen(rotations=[]).decrypt(AesCtr.encrypt_key(ctx, KEY))
    simulation = WithOperands(params, rng)
    planes = simulation.run(aes._schedule(params), [key[None, :, None]])
    found, blocks = sum(x[..., 0].T * 2**j for j, x in enumerate(planes)), as_blocks(message)
    assert not simulation.messages(0)
    assert abs(found[: len(blocks)] - blocks).max() < 2**-9


@pytest.mark.gpu
def test_nist_vectors_and_random_bytes_after_them(rng):
    ctx, secret, circuit = keyed("cuda", 14)
    message = MESSAGE + rng.bytes(16 * 2000 + 5)
    data = CIPHERTEXT + ctr(KEY, COUNTER, message)[len(MESSAGE) :]
    x = circuit(AesCtr.encrypt_key(ctx, KEY), COUNTER, data)
    assert x.level == 10
    assert abs(secret.decrypt(x) - as_blocks(message)).max() < 2**-10
    ctx.add_keys(secret, rotations=[1 << i for i in range(11)])
    assert secret.decrypt((x / 255).mean()) == pytest.approx(
        as_blocks(message).mean() / 255, abs=1e-5
    )


@pytest.mark.gpu
@pytest.mark.parametrize("depth", [5, 9, 20])
def test_other_depths_and_a_counter_that_wraps(depth, rng):
    ctx, secret, circuit = keyed("cuda", depth)
    key, counter, message = rng.bytes(16), b"\xff" * 16, rng.bytes(100)
    x = circuit(AesCtr.encrypt_key(secret, key), counter, ctr(key, counter, message), bits=True)
    assert x.level == ctx.params.depth - 4
    assert abs(secret.decrypt(x) - np.unpackbits(as_blocks(message)[..., None], 2)).max() < 2**-17


@pytest.mark.parametrize("bits", [False, True])
def test_long_messages_go_in_chunks(shallow, monkeypatch, bits, rng):
    """The cipher itself is stood in for by the oracle, since it takes minutes on a CPU."""
    ctx, secret, circuit = shallow

    clear_operands = aes._clear_operands

    def with_keystream(first, data, slots):
        stream = ctr(KEY, (first % 2**128).to_bytes(16, "big"), bytes(16 * slots))
        planes = {str(j): (0.5 - x).copy for j, x in enumerate(rijndael.bit_planes(stream))}
        return clear_operands(first, data, slots) | planes

    builder = Builder(ctx.slots)
    zeros = builder.input(1, ctx.slots, False).take([0] * 16) * 0
    state = aes_circuit.xor_with_data([zeros + Given(str(j)) for j in range(8)])
    monkeypatch.setattr(circuit, "_schedule", scheduled(builder.finish(list(state)), [0] * 8, 1))
    monkeypatch.setattr(aes, "_clear_operands", with_keystream)
    counter, message = b"\xff" * 15 + b"\x00", rng.bytes(16 * 2 * ctx.slots + 21)
    x = circuit(ctx.encrypt(np.zeros(ctx.slots)), counter, ctr(KEY, counter, message), bits=bits)
    expected = np.unpackbits(as_blocks(message)[..., None], 2) if bits else as_blocks(message)
    assert abs(secret.decrypt(x) - expected).max() < 2**-14


def test_counters_carry_through_the_whole_block():
    encrypt = Cipher(algorithms.AES(KEY), modes.ECB()).encryptor().update
    for first in (2**64 - 2, 2**128 - 2):
        assert encrypt(rijndael.counters(first, 4)) == ctr(
            KEY, first.to_bytes(16, "big"), bytes(64)
        )


def test_bad_arguments_are_refused_before_any_round(shallow, monkeypatch):
    ctx, _, circuit = shallow
    monkeypatch.delattr(aes, "_clear_operands")
    key = AesCtr.encrypt_key(ctx, KEY)
    for error, message, call in [
        (ValueError, "key must have 16 bytes", lambda: AesCtr.encrypt_key(ctx, 2 * KEY)),
        (TypeError, "key must be bytes", lambda: AesCtr.encrypt_key(ctx, KEY.hex())),
        (ValueError, "counter must have 16", lambda: circuit(key, COUNTER[:12], b"x")),
        (ValueError, "empty", lambda: circuit(key, COUNTER, b"")),
        (TypeError, "data must be bytes", lambda: circuit(key, COUNTER, 5)),
        (TypeError, "Ciphertext", lambda: circuit(KEY, COUNTER, b"x")),
        (ValueError, "encrypt_key", lambda: circuit(ctx.encrypt([1.0]), COUNTER, b"x")),
        (fhe.ParameterError, "bootstrap=True", lambda: AesCtr(fhe.Context(insecure(5), "cpu"))),
    ]:
        with pytest.raises(error, match=message):
            call()
    bare = fhe.Context(ctx.params, ctx.device)
    bare.keygen(rotations=[2])
    with pytest.raises(fhe.MissingKeyError, match="add_keys"):
        AesCtr(bare)(AesCtr.encrypt_key(bare, KEY), COUNTER, b"x")
