"""Messages in the usual container, and the checks on a round of them."""

import io
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, SupportsBytes, TypeAlias

from ..backend import Array
from ..ckks.stored import read_words, write_pairs
from ..errors import FHEError, FormatError, ParameterError
from ..files import File, Reader, Tensor, Writer, reading
from ..files.container import damaged
from ..params import Primes
from ..rns import Ring

Message: TypeAlias = bytes | SupportsBytes | File
Messages: TypeAlias = Iterable[Message] | Mapping[str, Message]

_VERSION = 2
_MOST_NAMED = 5


class ProtocolError(FHEError):
    """A message is missing, repeated, foreign or damaged, or a party refuses to answer.

    Attributes:
        parties: the names of those that it concerns.
    """

    def __init__(self, message: str, parties: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.parties = tuple(parties)


class Shape(NamedTuple):
    """Of some polynomials."""

    primes: Primes
    items: int = 1
    parts: int = 1

    def tensor(self, name: str, ring: Ring) -> Tensor:
        return Tensor(name, "U32", (len(self.primes), self.items, self.parts, ring.n))


# By name, each with its primes.
Polynomials: TypeAlias = Mapping[str, tuple[Primes, Array]]


def packed(
    kind: str,
    details: dict[str, Any],
    ring: Ring | None = None,
    polynomials: Polynomials | None = None,
    blobs: Collection[bytes] = (),
) -> bytes:
    polynomials, out = polynomials or {}, io.BytesIO()
    sizes = [len(blob) for blob in blobs]
    tensors = [Tensor(name, "U32", words.shape) for name, (_, words) in polynomials.items()]
    writer = Writer(out, kind, details | {"blobs": sizes}, tensors + _blobs(sizes), _VERSION)
    for primes, words in polynomials.values():
        assert ring
        write_pairs(writer, ring, primes, words, None)
    for blob in blobs:
        writer.write(blob)
    writer.finish()
    return out.getvalue()


def _blobs(sizes: Iterable[int]) -> list[Tensor]:
    return [Tensor(f"blob.{i}", "U8", (size,)) for i, size in enumerate(sizes)]


def saved(x: Any) -> bytes:
    """What ``x.save`` writes."""
    x.save(out := io.BytesIO())
    return out.getvalue()


def bytes_of(message: Message) -> bytes:
    if isinstance(message, str | os.PathLike):
        return Path(message).read_bytes()
    if isinstance(message, SupportsBytes | bytes | bytearray | memoryview):
        return bytes(message)
    with reading(message) as opened:
        return opened.read()


@contextmanager
def as_damage() -> Iterator[None]:
    """Around the use of a header's fields."""
    try:
        yield
    except (ParameterError, KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
        raise damaged(f"a field of its header is missing or wrong ({error!s:.200})") from None


class Letter:
    """A message whose header has been read. Only ``read`` checks it against its checksum."""

    def __init__(self, message: Message) -> None:
        self.data = bytes_of(message)
        self._file = io.BytesIO(self.data)
        self._reader = Reader(self._file)
        self.kind, self.details = self._reader.kind, self._reader.description
        self.digest = self.data[-32:]

    def mismatch(self, kind: str, fields: Mapping[str, Any]) -> str | None:
        """Why it is not what was expected."""
        if self.kind != kind:
            return f"it is a {self.kind!r:.40}, not a {kind!r}"
        others = [name for name, value in fields.items() if self.details.get(name) != value]
        return f"it belongs to another {others[0].replace('_', ' ')}" if others else None

    def read(
        self, ring: Ring | None = None, shapes: Mapping[str, Shape] | None = None
    ) -> tuple[dict[str, Array], list[bytes]]:
        """Its polynomials and its blobs."""
        reader, shapes, polynomials = self._reader, shapes or {}, {}
        with as_damage():
            sizes = [range(size).stop for size in self.details["blobs"]]
            tensors = [shape.tensor(name, ring) for name, shape in shapes.items() if ring]
            reader.expect(tensors + _blobs(max(size, 0) for size in sizes))
        for name, (primes, items, parts) in shapes.items():
            assert ring
            with ring.backend:
                polynomials[name] = ring.backend.words(len(primes), items, parts)
            read_words(reader, ring, primes, polynomials[name])
        blobs = [reader.read(size, "U8").tobytes() for size in sizes]
        reader.finish()
        if self._file.read(1):
            raise damaged("it goes on after its checksum")
        return polynomials, blobs


def from_aggregator(message: Message, kind: str, fields: Mapping[str, Any]) -> Letter:
    letter = Letter(message)
    if cause := letter.mismatch(kind, fields):
        raise ProtocolError(f"the aggregator's message is refused: {cause}. Ask for the right one.")
    return letter


def listed(names: Collection[str]) -> str:
    shown = ", ".join(f"{name!r:.100}" for name in list(names)[:_MOST_NAMED])
    return shown + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)


def collected(
    messages: Messages,
    senders: Collection[str],
    kind: str,
    fields: Mapping[str, Any],
    ring: Ring,
    shapes: Mapping[str, Shape],
) -> Iterator[tuple[str, bytes, dict[str, Array]]]:
    """The sender, digest and polynomials of each message, one at a time.

    Raises:
        ProtocolError: at the end, unless each sender gave exactly one good message.
    """
    if isinstance(messages, str | bytes | os.PathLike) or not isinstance(messages, Iterable):
        raise TypeError("pass a list with each party's message, or a dict of them by name")
    pairs = messages.items() if isinstance(messages, Mapping) else ((None, m) for m in messages)
    waiting, faults, blamed = dict.fromkeys(senders), list[str](), list[str]()
    for number, (name, message) in enumerate(pairs):
        try:
            letter = Letter(message)
            signed = letter.details.get("party")
            name = signed if name is None and isinstance(signed, str) else name
            cause = letter.mismatch(kind, {**fields, "party": name})
            if not cause and name not in waiting:
                cause = "it is a second one" if name in senders else "none is expected from them"
            polynomials = {} if cause else letter.read(ring, shapes)[0]
        except (FormatError, FileNotFoundError) as error:
            cause = str(error).partition(". ")[0].rstrip(".")
        if cause:
            whose = f"message {number}" if name is None else f"the message of {name!r:.100}"
            faults.append(f"{whose} is refused: {cause}")
            blamed += [] if name is None else [name]
        elif name is not None:
            del waiting[name]
            yield name, letter.digest, polynomials
    if missing := [name for name in waiting if name not in blamed]:
        faults = [*faults[:_MOST_NAMED], f"no {kind} has come from {listed(missing)}"]
    if faults:
        raise ProtocolError(
            f"{'; '.join(faults[: _MOST_NAMED + 1])}. Try again with one good message from each.",
            dict.fromkeys(blamed + missing),
        )


def accumulate(
    ring: Ring, shapes: Mapping[str, Shape], sums: dict[str, Array], terms: Mapping[str, Array]
) -> None:
    """Adds those of the terms that have shapes to the sums. The first ones become the sums."""
    with ring.backend:
        for name, shape in shapes.items():
            if sums.setdefault(name, terms[name]) is not terms[name]:
                ring.add(shape.primes, sums[name], terms[name], out=sums[name])
