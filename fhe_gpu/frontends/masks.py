"""What the values that a client computes stand for: masks of attention, and embeddings."""

import numpy as np

from ..compiler import clear
from ..compiler.clear import Clear
from ..compiler.graph import MASKING


def is_additive_mask(x: Clear) -> bool:
    """Whether a huge negative number goes into it, whatever the samples hold."""
    return x.kind == "f" and any(
        each.op == "constant" and np.min(each.detail) <= MASKING for each in clear.walk([x])
    )


def kept_by(mask: Clear) -> Clear:
    return mask if mask.kind == "b" else clear.step("greater", [mask, MASKING / 2], "b")


def has_embeddings(x: Clear) -> bool:
    return any(each.op == "lookup" and each.kind == "f" for each in clear.walk([x]))
