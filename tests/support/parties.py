"""A whole group in one process, with a secret that only tests assemble."""

from typing import NamedTuple

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.ckks.access import evaluator_of, secret_key_of
from fhe_gpu.multiparty import Decryption, Group, Party, Setup

from . import insecure, on_host

NAMES = "north", "east", "south"


def joint_parameters(depth, parties=3, scale_bits=90):
    return insecure(depth, scale_bits=scale_bits, parties=parties)


class Keyed(NamedTuple):
    group: Group
    ctx: fhe.Context
    parties: dict[str, Party]
    secret: fhe.SecretKey

    def answers(self, request):
        return {name: self.parties[name].answer(request) for name in request.by}

    def ask(self, request):
        return request.combine(self.answers(request))

    def decrypt(self, x, **options):
        return self.ask(Decryption(self.group, x, **options))


def keyed(group, folder, device="cpu"):
    parties = {name: Party(group, name, folder / name, device) for name in group.parties}
    terms = [on_host(party._ternaries()[0]) for party in parties.values()]
    setup = Setup(group, device)
    relay = setup.first_round(party.first_round() for party in parties.values())
    ctx = setup.second_round(party.second_round(relay) for party in parties.values())
    for name, party in parties.items():
        party.finish(setup.keys_for(name))
    return Keyed(group, ctx, parties, secret_key_of(evaluator_of(ctx), np.sum(terms, 0)))
