"""What users do with arrays, beside the random programs of test_array_properties.py."""

import pickle

import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import edited, load, saved

import fhe_gpu as fhe


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "shape", [(), (1,), (100_000,), (71, 79), (5609,), (3, 5, 7), (2049, 1), (64, 30)]
)
def test_any_size_takes_as_few_ciphertexts_as_hold_it(ctx, secret, shape, rng):
    values = rng.uniform(-1, 1, shape)
    for owner in (ctx, secret):
        x = fhe.array(owner, values)
        assert x.nbytes == -(-values.size // ctx.slots) * ctx.encrypt([0]).nbytes
        assert (x.shape, x.size, x.ndim, x.level) == (shape, values.size, len(shape), 5)
        assert precision_bits(secret.decrypt(x), values) > 26


@pytest.mark.parametrize(("count", "centre"), [(1000, 5), (1000, 1000), (100_000, 1000)])
def test_padding_never_counts_in_mean_and_variance(ctx, secret, count, centre, rng):
    values = rng.normal(size=count)
    x = fhe.array(ctx, values) + centre
    assert secret.decrypt(np.mean(x)) == pytest.approx(values.mean() + centre, rel=1e-7)
    assert secret.decrypt(np.var(x, ddof=1)) == pytest.approx(
        values.var(ddof=1), rel=1e-7 + centre * 1e-8
    )


A, B = np.arange(12.0).reshape(3, 4) / 8, np.arange(8.0).reshape(4, 2) / 4 - 1


@pytest.mark.parametrize(
    "program",
    [
        lambda x: np.float64(2) * x - np.float32(1),
        lambda x: A - x / A.clip(1) / 3,
        lambda x: sum([x, x, -x]) - [1, 2, 3, 4],
        lambda x: x**5 + x**0 + np.square(+x) + np.power(x, 1),
        lambda x: np.dot(x, B) + x.dot(2)[:, :2],
        lambda x: np.dot(x.T, x),
        lambda x: np.dot(x[0], x[1]),
        lambda x: np.dot(x, np.stack([B, -B])),
        lambda x: np.tensordot(x, A, ([1, 0], [1, 0])),
        lambda x: np.tensordot(A, x, (0, 0)),
        lambda x: np.outer(x[0], x[:, 1]),
        lambda x: np.vstack([x, x[0], A]),
        lambda x: np.hstack([x, x[:, :1]]),
        lambda x: np.concatenate([x, [7]], axis=None),
        lambda x: np.where(A > 0.5, x, -1),
        lambda x: np.roll(x, 5),
        lambda x: np.flip(np.tile(x, (2, 1)), 1)[A[:, 0].repeat(2) > 0],
        lambda x: np.diagonal(x) + np.sum(x, axis=-1) + np.size(x, 1),
        lambda x: np.stack(list(x), axis=1).flatten(),
        lambda x: ((x * (1 + 2j)).conj().imag + (x * 1j).real).T,
    ],
)
def test_numpy_programs_run_unchanged(ctx, secret, program):
    x = fhe.array(ctx, A)
    result = secret.decrypt(program(x))
    assert result.dtype == program(A).dtype
    assert precision_bits(result, program(A)) > 23
    assert precision_bits(secret.decrypt(x), A) > 28


def test_a_copy_drops_what_a_view_hides(ctx, secret):
    view = fhe.array(ctx, [1, 2, 3, 4])[1:3]
    assert (
        precision_bits(secret.decrypt(view.copy()._ciphertexts[0]), np.array([[0, 2, 3, 0]])) > 28
    )


def test_views_cost_no_level(ctx):
    x = fhe.array(ctx, np.ones((6, 500)))
    assert x.T[::-3, 1:5].swapaxes(0, 1)[None, 2].level == x.reshape(2, 3, -1).level == x.level


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (np.fft.fft, TypeError, "numpy.fft.fft"),
        (np.arctan, TypeError, "numpy.arctan"),
        (np.add.reduce, TypeError, "numpy.add.reduce"),
        (lambda x: np.add(x, 1, out=A.copy()), TypeError, "out"),
        (lambda x: np.sum(x, where=A > 0), TypeError, "where"),
        (lambda x: x.T.ravel("A"), TypeError, "order"),
        (lambda x: np.asarray(x, float), TypeError, "decrypt"),
        (bool, TypeError, "truth"),
        (lambda x: x == x, ValueError, "State one"),
        (lambda x: x.__setitem__(0, 1), TypeError, "immutable"),
        (lambda x: x + np.ones(3), ValueError, "broadcast"),
        (lambda x: x @ x, ValueError, r"\(3, 4\) and \(3, 4\)"),
        (lambda x: x.sum(2), ValueError, "axis 2"),
        (lambda x: x[5], IndexError, "out of bounds"),
        (lambda x: x[1:1], ValueError, "empty"),
        (lambda x: x.reshape(5), ValueError, "reshape"),
        (lambda x: x / np.zeros(4), ZeroDivisionError, "zero"),
        (lambda x: x * [1, np.nan, 2, 3], ValueError, "nan"),
        (lambda x: x + "1", TypeError, "numbers"),
        (lambda x: x + x._ciphertexts[0], TypeError, "fhe.array"),
        (lambda x: x._ciphertexts[0] * x, TypeError, "fhe.array"),
        (lambda x: x**64, fhe.DepthError, "level"),
        (np.exp, ValueError, "within"),
        (lambda x: 1 / x.within(-1, 2), ValueError, "holds zero"),
        (lambda x: x.within(2, 1), ValueError, "lower end"),
    ],
)
def test_refusals_name_their_cause(ctx, call, error, message):
    with pytest.raises(error, match=message):
        call(fhe.array(ctx, A))


def test_an_interval_is_checked_and_never_taken_from_the_values(ctx):
    assert fhe.array(ctx, [3, 4]).interval == (-np.inf, np.inf)
    assert (2 - 3 * fhe.array(ctx, [[3, 4]], interval=(0, 10))).sum().interval == (-56, 4)
    with pytest.raises(ValueError, match="from 3 to 4"):
        fhe.array(ctx, [3, 4], interval=(0, 1))


def test_files_pickles_and_jit_keep_views(device, rng):
    ctx, values = fhe.Context(insecure(2), device), rng.random((70, 50))
    secret = ctx.keygen()
    ctx._evaluator.backend.replays = True
    x = fhe.array(secret, values, interval=(0, 1)).T[3:, ::-2]
    total = fhe.jit(lambda x: (x * x).sum())
    for copy in (
        x,
        load(saved(x)),
        pickle.loads(pickle.dumps(x)),
        load(saved(x), context=load(saved(ctx))),
    ):
        assert copy.interval == (0, 1)
        assert precision_bits(secret.decrypt(copy + x), 2 * values.T[3:, ::-2]) > 28
        assert secret.decrypt(total(copy)) == pytest.approx(
            (values.T[3:, ::-2] ** 2).sum(), rel=1e-8
        )
    for part, index, value in [
        ("placement", 2, -1),
        ("placement", 2, 9999),
        ("placement", 1, [1]),
        ("placement", 0, [10**9, 10**9]),
        ("scale", 0, ["float64", 99, []]),
        ("range", 1, -1),
    ]:

        def change(_, described, __, part=part, index=index, value=value):
            described["port"][part][index] = value

        with pytest.raises(fhe.FormatError):
            load(edited(saved(x), change))


def test_results_can_stay_in_torch(ctx, secret):
    torch = pytest.importorskip("torch")
    x = fhe.array(ctx, torch.tensor(A, device=ctx.device, requires_grad=True))
    assert precision_bits(secret.decrypt(x.T, like="torch").cpu().numpy(), A.T) > 28
    assert secret.decrypt(x.sum(), like="torch").shape == ()


def test_reprs(ctx):
    x = fhe.array(ctx, np.ones((3, 1000)))
    for text in (repr(x), x._repr_html_()):
        for fact in ("(3, 1000)", "float64", "level", f"{x.nbytes / 2**20:.1f} MiB", ctx.device):
            assert fact in text


def test_the_keys_of_a_full_bootstrap_serve_a_quarter_of_the_slots(device, rng):
    ctx = fhe.Context(insecure(3, bootstrap=True), device)
    secret, values = ctx.keygen(fhe.Bootstrapper(ctx)), rng.uniform(-1, 1, ctx.slots // 4)
    x = fhe.array(ctx, values)
    for _ in range(4):
        x = x * x
    assert precision_bits(secret.decrypt(x), values**16) > 15


def test_arrays_bootstrap_by_themselves_with_the_default_keys(device, rng):
    ctx = fhe.Context(insecure(3, bootstrap=True), device)
    secret, values = ctx.keygen(), rng.uniform(10, 90, (3, 20))
    x = fhe.array(ctx, values, interval=(0, 100))
    for _ in range(4):
        x, values = ((y * (100 - y) / 40 + y.mean(0) / 10) for y in (x, values))
        x = x.within(0, 100)
    assert precision_bits(secret.decrypt(x) / 100, values / 100) > 16
    with pytest.raises(ValueError, match="Pass an interval"):
        fhe.array(ctx, [2])
    with pytest.raises(fhe.DepthError, match=r"only known.*within"):
        fhe.array(ctx, np.ones(8) / 9).sum() ** 64 * 1.5
