import itertools
import math
import stat

import numpy as np
import pytest
from support import insecure, on_host, precision_bits
from support.files import load, saved
from support.parties import NAMES, joint_parameters, keyed

import fhe_gpu as fhe
from fhe_gpu.ckks.access import evaluator_of, words_of
from fhe_gpu.multiparty import Decryption, Group, Party, Setup, keygen, shamir
from fhe_gpu.multiparty.messages import Letter, Shape


def test_joint_keys_multiply_rotate_and_conjugate_after_a_trip_through_a_file(two_of_three, rng):
    ctx = load(saved(two_of_three.ctx), device=two_of_three.ctx.device)
    a, b = rng.uniform(-1, 1, (2, 64)) + 1j * rng.uniform(-1, 1, (2, 64))
    x, y = (two_of_three.parties[n].context.encrypt(v) for n, v in zip(NAMES, (a, b), strict=False))
    result = (load(saved(x), context=ctx) * y).rotate(5).conj()
    expected = np.roll(a * b, -5).conj()
    assert precision_bits(two_of_three.secret.decrypt(result), expected) > 44
    assert precision_bits(two_of_three.decrypt(result, noise=100), expected) > 30


def test_any_three_of_five_decrypt_and_so_do_more(tmp_path, rng):
    names, values = list("abcde"), rng.uniform(-1, 1, 10)
    five = keyed(Group(names, joint_parameters(0, 5), threshold=3, rotations=[]), tmp_path)
    x = fhe.array(five.ctx, values, interval=(-1, 1))
    for by in [*itertools.combinations(names, 3), "dbea", names]:
        assert precision_bits(five.decrypt(x, by=list(by)), values) > 30
    with pytest.raises(ValueError, match="takes 3 parties to decrypt, but by names 2"):
        Decryption(five.group, x, by=["a", "b"])


@pytest.mark.parametrize("threshold", [3, 4])
def test_the_shares_of_one_party_too_few_give_nothing(tmp_path, threshold):
    four = keyed(
        Group(list("abcd"), joint_parameters(0, 4), threshold=threshold, rotations=[]), tmp_path
    )
    ring, primes = evaluator_of(four.ctx).ring, four.ctx.params.levels[0]
    x = words_of(four.ctx.encrypt([0.0]))

    def phase(by):
        """Over the modulus, with no flood and the Lagrange factors of just those parties."""
        total = x[:, :, :1]
        for name in by:
            party = four.parties[name]
            share = party._secret().read(ring, {"share": Shape(primes)})[0]["share"]
            total = ring.multiply(primes, x[:, :, 1:], party._term(share, by, primes), total)
        return ring.to_reals(primes, total) / math.prod(primes)

    assert abs(phase("abcd"[:threshold])).max() < 2**-90
    for by in itertools.combinations("abcd", threshold - 1):
        assert phase(by).std() == pytest.approx(12**-0.5, rel=0.1)  # as if uniform


def test_the_aggregator_cannot_read_the_shares_that_it_passes_on(tmp_path):
    group = Group(NAMES, joint_parameters(0), threshold=2, rotations=[])
    parties, setup = (
        [Party(group, name, tmp_path / name, "cpu") for name in NAMES],
        Setup(group, "cpu"),
    )
    relay = setup.first_round(party.first_round() for party in parties)
    ctx = setup.second_round(party.second_round(relay) for party in parties)
    ring, params = evaluator_of(ctx).ring, group.parameters
    sent = [Letter(setup.keys_for(n)).read(ring, keygen.keys_shapes(group))[0] for n in NAMES[:2]]

    def secret_from(first, second):
        """f(0) = 2 f(1) - f(2) on a line."""
        line = ring.combine(params.levels[0], [(first, (2, 0)), (second, (-1, 0))])
        return ring.to_reals(params.levels[0], line)

    def opened(party, words):
        return shamir.received(
            ring, params, party._ternaries()[2], words["padded"], words["envelopes"]
        )

    secret = sum(party._ternaries()[0] for party in parties)
    assert (secret_from(*map(opened, parties, sent)) == secret).all()
    assert np.median(abs(secret_from(*(words["padded"] for words in sent)))) > 2**100
    assert np.median(abs(secret_from(*(opened(parties[2], words) for words in sent)))) > 2**100


@pytest.mark.parametrize("parties", [2, 16])
def test_the_estimated_noise_is_that_of_so_many_parties(tmp_path, parties):
    names = [f"party {i}" for i in range(parties)]
    many = keyed(Group(names, joint_parameters(0, parties, 75), rotations=[]), tmp_path)
    x = fhe.array(many.ctx, np.zeros(2048), interval=(-1, 1))._held
    measured = many.secret.decrypt(x.data).std()
    assert measured == pytest.approx(math.sqrt(sum(x.port.error.variances)), rel=0.2)


def test_a_plan_runs_on_each_party_s_own_arguments_at_128_bits(tmp_path, rng, device):
    def pooled(a, b):
        return {"mean": (a.sum(0) + b.sum(0)) / 50, "first": (a[0] * b[0]).sum()}

    tables = rng.uniform(0, 9, (20, 3)), rng.uniform(0, 9, (30, 3))
    plan = fhe.plan(pooled, (20, 3), (30, 3), interval=(0, 9), parties=2)
    assert (plan.parameters.security, plan.parameters.parties, plan.problems) == (128, 2, [])
    two = keyed(Group.load(saved(Group(NAMES[:2], load(saved(plan.interface))))), tmp_path, device)
    arguments = [
        load(saved(plan.encrypt(party.context, *tables)[i]), context=two.ctx)
        for i, party in enumerate(two.parties.values())
    ]
    found, expected = two.decrypt(load(saved(plan))(*arguments)), pooled(*tables)
    for name, error in plan.error.items():
        assert abs(found[name] - expected[name]).max() < 4 * error < 2**-6


def test_a_levelled_network_runs_and_knows_its_noise(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    samples = torch.rand(20, 4)
    net = fhe.compile(model.eval(), samples, parameters=joint_parameters(7, 2))
    two = keyed(Group(NAMES[:2], net), tmp_path)
    found = two.decrypt(net(net.encrypt(two.ctx, samples[:1])))
    assert precision_bits(found, net.simulate(samples[:1])) > 20
    assert precision_bits(found, model(samples[:1]).detach().numpy()) > 10


def test_only_the_recipient_reads_what_is_decrypted_to_it(two_of_three, rng):
    values, recipient = rng.uniform(0, 50, (3, 5)), fhe.Context(two_of_three.ctx.params, "cpu")
    secret, x = (
        recipient.keygen(rotations=[]),
        fhe.array(two_of_three.ctx, values, interval=(0, 50)),
    )
    request = Decryption(two_of_three.group, [x, x.sum()], by=NAMES[1:], to=recipient)
    seen = two_of_three.parties["east"].read(request)
    assert seen.recipient == evaluator_of(recipient).identity
    whole, total = seen.combine(two_of_three.answers(request))
    assert precision_bits(secret.decrypt(load(saved(whole), device="cpu")), values) > 22
    assert secret.decrypt(total) == pytest.approx(values.sum(), abs=2**-20)
    with pytest.raises(fhe.KeyMismatchError):
        two_of_three.secret.decrypt(whole)
    assert on_host(words_of(whole._held.data))[:, :, 1].mean() > 2**20  # not left in the clear


def test_a_folder_is_private_and_serves_one_party(small, tmp_path):
    assert stat.S_IMODE((tmp_path / "east").stat().st_mode) == 0o700
    assert stat.S_IMODE((tmp_path / "east/secret.fhe").stat().st_mode) == 0o600
    with pytest.raises(
        fhe.KeyMismatchError, match="not that of 'south': it belongs to another party"
    ):
        Party(small.group, "south", tmp_path / "east")
    with pytest.raises(FileExistsError, match="holds a secret key"):
        small.ctx.save(tmp_path / "east/secret.fhe")
    with pytest.raises(fhe.FormatError, match=r"fhe\.multiparty"):
        fhe.load(tmp_path / "east/secret.fhe")


def test_a_group_keeps_its_identity_and_rules_in_a_file():
    group = Group(
        ["a\x1b[2J", "b", "c"], joint_parameters(1), threshold=2, results=9, statistical_bits=40
    )
    with pytest.raises(fhe.FormatError, match="allow_insecure"):
        Group.load(saved(group))
    loaded = Group.load(saved(group), allow_insecure=True)
    for name in ("identity", "parties", "parameters", "threshold", "results", "statistical_bits"):
        assert getattr(loaded, name) == getattr(group, name)
    assert repr(loaded).isprintable()
    assert Group(NAMES).identity != Group(NAMES).identity


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: Group("abc"), TypeError, "list of names"),
        (lambda: Group(["a"]), ValueError, "number of parties is 1"),
        (lambda: Group(["a", "a"]), ValueError, "must differ"),
        (lambda: Group(NAMES, threshold=1), ValueError, "threshold is 1"),
        (lambda: Group(NAMES, threshold=4), ValueError, "threshold is 4"),
        (lambda: Group(NAMES, statistical_bits=10), ValueError, "statistical_bits is 10"),
        (lambda: Group(NAMES, "plan"), TypeError, "not str"),
        (lambda: Group(NAMES, insecure(1)), fhe.ParameterError, "parties=3"),
        (lambda: Group(NAMES, insecure(1, parties=3)), fhe.ParameterError, "no room for the flood"),
        (lambda: fhe.Parameters(3, bootstrap=True, parties=3), fhe.ParameterError, "Refresh"),
        (
            lambda: fhe.plan(abs, (4,), interval=(-1, 1), bootstrap=True, parties=3),
            fhe.ParameterError,
            "Refresh",
        ),
        (lambda: fhe.plan(np.sum, (4,), parties=3), ValueError, "interval="),
    ],
)
def test_a_group_that_cannot_work_is_refused(make, kind, message):
    with pytest.raises(kind, match=message):
        make()
