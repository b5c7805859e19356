"""The parties' tables as one."""

from collections.abc import Iterable

import numpy as np

from .. import nests
from ..frames import EncryptedTable
from ..frames.tabular import contents_of


def pool(tables: Iterable[EncryptedTable]) -> EncryptedTable:
    """The rows of all the tables, in turn. It costs one level, and also works within ``fhe.plan``.

    Raises:
        ValueError: the tables differ in their columns, types, intervals or ``complete``.
    """
    tables = list(tables)
    if not tables or not all(isinstance(table, EncryptedTable) for table in tables):
        raise TypeError("pool takes a list of encrypted tables")
    forms = [(nests.description_of(table), contents_of(table)[1] is None) for table in tables]
    if unlike := [i for i, form in enumerate(forms) if form != forms[0]]:
        raise ValueError(
            f"table {unlike[0]} differs from table 0. Make all from frames with the same columns "
            "and types, with the same intervals= and complete=, and filter them after pooling."
        )
    columns = (np.concatenate(parts) for parts in zip(*map(nests.leaves, tables), strict=True))
    return nests.with_leaves(lambda _: next(columns), tables[0])  # type: ignore[no-any-return]
