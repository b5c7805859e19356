"""Tables of text for people to read."""

import html
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """With Python's escapes for whatever a terminal would obey or hide."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class Table(str):
    """Text that also shows as it is in a console or a notebook."""

    @classmethod
    def of(
        cls, titles: Sequence[str], rows: Iterable[tuple[str, Sequence[str]]], *notes: str
    ) -> "Table":
        cells = [["", *titles], *([name, *row] for name, row in rows)]
        cells = [list(map(printable, row)) for row in cells]
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = [
            "   ".join([name.ljust(first), *map(str.rjust, row, widths)]) for name, *row in cells
        ]
        return cls("\n".join([*lines, *map(printable, notes)]))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"
