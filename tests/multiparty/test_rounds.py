"""Bad messages, and what a party refuses."""

import io
import multiprocessing
import pickle
import shutil
from pathlib import Path

import pytest
from support.files import edited
from support.parties import NAMES, joint_parameters, keyed

import fhe_gpu as fhe
from fhe_gpu.multiparty import Decryption, Group, Party, ProtocolError, Setup


def flipped(message, place):
    return message[:place] + bytes([message[place] ^ 1]) + message[place + 1 :]


def asking(keys, **options):
    return Decryption(keys.group, fhe.array(keys.ctx, [0.5], interval=(0, 1)), **options)


@pytest.fixture(scope="module")
def rounds(tmp_path_factory):
    """For two groups with the same names, what takes each round, and the parties' messages."""
    found = []
    for _ in range(2):
        group = Group(NAMES, joint_parameters(0), threshold=2, rotations=[1])
        keys, setup = keyed(group, tmp_path_factory.mktemp("rounds")), Setup(group, "cpu")
        first = [party.first_round() for party in keys.parties.values()]
        second = [party.second_round(setup.first_round(first)) for party in keys.parties.values()]
        request = asking(keys)
        answers = [*keys.answers(request).values()]
        found.append(
            [(setup.first_round, first), (setup.second_round, second), (request.combine, answers)]
        )
    return found


@pytest.mark.parametrize("number", range(3), ids=["first", "second", "answers"])
@pytest.mark.parametrize(
    ("instead", "cause"),
    [
        (lambda own, foreign, early: [], "no multiparty .* has come from 'east'"),
        (lambda own, foreign, early: [own, own], "'east' is refused: it is a second one"),
        (lambda own, foreign, early: [foreign], "'east' is refused: it belongs to another group"),
        (lambda own, foreign, early: [early], "'east' is refused: it is a 'multiparty"),
        (lambda own, foreign, early: [flipped(own, len(own) - 40)], "'east' is refused: .*damaged"),
        (lambda own, foreign, early: [own[:-100]], "'east' is refused: .*truncated"),
        (lambda own, foreign, early: [own + b"\0"], "'east' is refused: .*goes on"),
        (lambda own, foreign, early: [own[:50]], "message 1 is refused.*has come from 'east'"),
        (
            lambda own, foreign, early: [edited(own, lambda _, d, __: d.update(blobs=[-1, "x"]))],
            "'east' is refused: .*header",
        ),
    ],
)
def test_a_bad_message_is_refused_by_its_party_s_name(rounds, number, instead, cause):
    take, (north, east, south) = rounds[0][number]
    bad = instead(east, rounds[1][number][1][1], rounds[0][number - 1][1][1])
    with pytest.raises(ProtocolError, match=cause) as caught:
        take([north, *bad, south])
    assert pickle.loads(pickle.dumps(caught.value)).parties == ("east",)


def test_messages_may_be_files_in_any_order_and_are_checked_against_their_senders(rounds, tmp_path):
    combine, (north, east, south) = rounds[0][2]
    (tmp_path / "east").write_bytes(east)
    assert combine([io.BytesIO(south), tmp_path / "east", bytearray(north)]) == pytest.approx([0.5])
    with pytest.raises(ProtocolError, match="'south' is refused: it belongs to another party"):
        combine({"north": north, "east": east, "south": east})
    with pytest.raises(ProtocolError, match=r"'east' is refused: .*No such file"):
        combine({"north": north, "east": tmp_path / "lost", "south": south})
    with pytest.raises(TypeError, match="a list with each party's message"):
        combine(north)


def test_a_party_checks_what_the_aggregator_sends(small, two_of_three):
    request, party = asking(small, by=NAMES[:2]), small.parties["north"]
    with pytest.raises(ProtocolError, match="not for 'south'"):
        small.parties["south"].answer(request)
    with pytest.raises(ProtocolError, match="another group"):
        party.answer(asking(two_of_three))
    with pytest.raises(ProtocolError, match="another request"):
        request.combine(small.answers(asking(small, by=NAMES[:2])))
    with pytest.raises(fhe.FormatError, match="checksum"):
        party.answer(flipped(bytes(request), len(bytes(request)) - 1))
    for change in ({"floods": [[0, 1]]}, {"by": ["north"]}, {"nest": 5}, {"recipient": "x"}):
        with pytest.raises(fhe.FormatError, match="header"):
            party.answer(edited(bytes(request), lambda _, fields, __, c=change: fields.update(c)))
    alone = fhe.Context(small.group.parameters, "cpu")
    alone.keygen(rotations=[])
    with pytest.raises(fhe.KeyMismatchError, match="not under the group's key"):
        Decryption(small.group, alone.encrypt([1.0]), noise=1)
    assert party.results_left == 7


def answer_elsewhere(party, request):
    try:
        return party.answer(request)
    except ProtocolError as error:
        return str(error)


def test_no_polynomial_gets_a_second_share_in_any_process(small):
    request = bytes(asking(small, by=["north", "east"]))
    others = edited(request, lambda _, fields, __: fields.update(by=["north", "south"]))
    north = small.parties["north"]
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        answers = pool.starmap(answer_elsewhere, [(north, request)] * 4, 1)
        refusal = pool.apply(answer_elsewhere, (north, others))
    assert set(answers) == {north.answer(request)}
    assert "'north' refuses to answer: it has answered for this ciphertext" in refusal
    assert north.results_left == 7


def test_an_answer_that_is_no_longer_kept_is_not_made_again_and_results_run_out(small, tmp_path):
    party, requests = small.parties["north"], [asking(small) for _ in range(9)]
    for request in requests[:8]:
        party.answer(request)
    with pytest.raises(ProtocolError, match="no longer has that answer"):
        party.answer(requests[0])
    with pytest.raises(ProtocolError, match="would make 9 results, and the flooding covers 8"):
        Party(small.group, "north", tmp_path / "north", "cpu").answer(requests[8])
    assert len(list((tmp_path / "north").glob("answer-*"))) == 4


def test_a_lost_ledger_or_secret_is_not_replaced(small, tmp_path):
    (tmp_path / "north/ledger.sqlite").unlink()
    with pytest.raises(ProtocolError, match="cannot tell what it has answered"):
        Party(small.group, "north", tmp_path / "north", "cpu").answer(asking(small))
    (tmp_path / "east/secret.fhe").unlink()
    with pytest.raises(fhe.FHEError, match="is lost"):
        Party(small.group, "east", tmp_path / "east", "cpu")


def test_key_generation_survives_restarts_and_answers_one_relay(tmp_path):
    group = Group(NAMES, joint_parameters(0), threshold=2, rotations=[])

    def party(name, folder=None):
        return Party(group, name, tmp_path / (folder or name), "cpu")

    first = [party(name).first_round() for name in NAMES]
    assert party("north").first_round() == first[0]
    relay = Setup(group, "cpu").first_round(first)
    second = [party(name).second_round(relay) for name in NAMES]
    assert party("north").second_round(relay) == second[0]

    other = Setup(group, "cpu").first_round([*first[:2], party("south", "new").first_round()])
    with pytest.raises(ProtocolError, match="has answered another relay"):
        party("north").second_round(other)
    with pytest.raises(ProtocolError, match="another first message than that of 'south'"):
        party("south").second_round(other)
    with pytest.raises(fhe.FHEError, match="no keys yet"):
        party("north").context.encrypt([1.0])

    setup = Setup(group, "cpu")
    assert setup.first_round(first[::-1]) == relay
    setup.second_round(second)
    with pytest.raises(ProtocolError, match="another party"):
        party("north").finish(setup.keys_for("east"))
    for name in (*NAMES, "north"):
        party(name).finish(setup.keys_for(name))
    request = Decryption(group, party("east").context.encrypt([0.25]), noise=1, by=NAMES[::2])
    assert request.combine(party(name).answer(request) for name in request.by) == pytest.approx(
        [0.25]
    )


def test_a_stored_party_answers_a_stored_request(tmp_path, device):
    stored = Path(__file__).parents[1] / "stored/2/multiparty"
    group = Group.load(stored / "group.fhe", allow_insecure=True)
    party = Party(group, "north", shutil.copytree(stored / "north", tmp_path / "north"), device)
    answers = party.answer(stored / "request.fhe"), stored / "answer.fhe"
    found = party.read(stored / "request.fhe").combine(answers)
    assert found["x"].tolist() == [pytest.approx([1.5, -2], abs=2**-28)]
    assert party.results_left == 15
