"""Tables, columns and statistics from a file, trusting nothing in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import nests
from . import labels
from .column import EncryptedColumn
from .labelled import Labelled, assembled
from .statistic import EncryptedStatistic
from .tabular import EncryptedTable

_KINDS: dict[str, type[Labelled]] = {
    "table": EncryptedTable,
    "column": EncryptedColumn,
    "statistic": EncryptedStatistic,
}


def read_labelled(described: Any, arrays: Sequence[Any], shapes: Sequence[Any]) -> Any:
    """It must decrypt, which is tried on zeros of the arrays' shapes."""
    tag, public = described
    try:
        found = assembled(_KINDS[tag], labels.read(public), arrays)
        if len(list(nests.leaves(found))) != len(arrays) or (
            tag != "statistic" and (len(set(shapes)) > 1 or len(shapes[0]) != 1)
        ):
            raise ValueError("the arrays do not fit their labels")
        zeros = (np.zeros(shape if tag == "statistic" else 1) for shape in shapes)
        nests.with_leaves(lambda _: next(zeros), found)
    except (AttributeError, StopIteration):
        raise ValueError("the arrays do not fit their labels") from None
    return found
