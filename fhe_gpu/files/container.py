"""A safetensors file whose last tensor is a checksum, written and read in one pass.

The safetensors library needs every tensor in memory at once, and keys are too large for that.
"""

import errno
import hashlib
import io
import json
import math
import os
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..backend import Array
from ..errors import FormatError
from ..tables import printable

VERSION = 2  # the newest. A file has that of the last change to its kind.
MOST_HEADER_BYTES = 8 << 20

_TYPES = {"U8": "u1", "I8": "i1", "U32": "<u4", "F32": "<f4", "F64": "<f8"}
_BLOCK = 1 << 22
_SHARE_READ_AHEAD = 16


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]


_CHECKSUM = Tensor("sha256", "U8", (32,))


def _table(tensors: Sequence[Tensor]) -> tuple[dict[str, Any], int]:
    """The header's entries, and the bytes that follow it."""
    entries, end = {}, 0
    for name, dtype, shape in (*tensors, _CHECKSUM):
        start, end = end, end + math.prod(shape) * np.dtype(_TYPES[dtype]).itemsize
        entries[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [start, end]}
    return entries, end


def _header(
    kind: str, description: dict[str, Any], tensors: Sequence[Tensor], version: int
) -> bytes:
    metadata = {
        "format": "fhe_gpu",
        "version": str(version),
        "kind": kind,
        "description": _compact(description),
    }
    header = _compact({"__metadata__": metadata} | _table(tensors)[0]).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MOST_HEADER_BYTES:
        raise FormatError(
            f"the description takes {len(header):,} bytes, but a file's limit is "
            f"{MOST_HEADER_BYTES:,}. Save it in smaller parts."
        )
    return len(header).to_bytes(8, "little") + header


def file_bytes(kind: str, description: dict[str, Any], tensors: Sequence[Tensor]) -> int:
    return len(_header(kind, description, tensors, VERSION)) + _table(tensors)[1]


class Writer:
    """Writes the header. ``write`` then takes the tensors in order, in pieces of any size."""

    def __init__(
        self,
        file: BinaryIO,
        kind: str,
        description: dict[str, Any],
        tensors: Sequence[Tensor],
        version: int = 1,
    ) -> None:
        self._file, self._hash = file, hashlib.sha256()
        self._counts = isinstance(file, io.RawIOBase)  # whether its write says what it took
        self.write(_header(kind, description, tensors, version))

    def write(self, data: Any) -> None:
        rest = memoryview(data).cast("B")
        self._hash.update(rest)
        while rest:
            # A raw stream may take a part, or nothing; some wrappers take all and return nothing.
            taken: int | None = self._file.write(rest)
            self._counts |= taken is not None
            if self._counts and not taken:
                raise _would_block("takes no more bytes, so the saved object is incomplete")
            rest = rest[taken or len(rest) :]

    def finish(self) -> None:
        self.write(self._hash.digest())


class Reader:
    """Reads the header. Nothing that it gives can be trusted before ``finish`` returns."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._hash, self._left = file, hashlib.sha256(), 0
        self._ahead = io.BytesIO()
        size = int.from_bytes(self.read(8, "U8").tobytes(), "little")
        if size > MOST_HEADER_BYTES:
            raise _foreign(f"it does not start with a header of at most {MOST_HEADER_BYTES} bytes")
        try:
            self._entries = json.loads(self.read(size, "U8").tobytes())
            metadata = self._entries.pop("__metadata__")
            if metadata["format"] != "fhe_gpu":
                raise KeyError
            version, self.kind = int(metadata["version"]), str(metadata["kind"])
            if version > VERSION:
                raise FormatError(
                    f"the file has format version {version}, but this fhe_gpu reads up to "
                    f"{VERSION}. Upgrade fhe_gpu."
                )
            self.description = dict(json.loads(metadata["description"]))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            raise _foreign("its header is of another program, or damaged") from None

    def expect(self, tensors: Sequence[Tensor]) -> None:
        """Call this before allocating anything for them."""
        entries, self._left = _table(tensors)
        if entries != self._entries:
            raise damaged("its tensors are not those that it describes")
        if _seeks_freely(self._file):
            here = self._file.tell()
            found = self._file.seek(0, os.SEEK_END) - here
            self._file.seek(here)
            if found < self._left:
                raise _truncated(self._left - found)
        else:
            # The length is unknown, but a header alone must not make us allocate a large tensor.
            spans = (entry["data_offsets"] for entry in entries.values())
            largest = max(end - start for start, end in spans)
            self._ahead = io.BytesIO(self._take(largest // _SHARE_READ_AHEAD))

    def read(self, count: int, dtype: str) -> Array:
        data = self._take(count * np.dtype(_TYPES[dtype]).itemsize)
        self._hash.update(data)
        self._left -= len(data)
        return np.frombuffer(data, _TYPES[dtype])

    def _take(self, size: int) -> bytearray:
        data = bytearray(self._ahead.read(size))
        while len(data) < size:
            try:
                piece: bytes | None = self._file.read(min(size - len(data), _BLOCK))
            except EOFError:  # of a compressed stream
                piece = b""
            if piece is None:
                raise _would_block("has no more bytes yet, so the object was read only in part")
            if not piece:
                raise _truncated(max(self._left, size) - len(data))
            data += piece
        return data

    def finish(self) -> None:
        """Passes over what has not been read, and checks the checksum."""
        while self._left > 32:
            self.read(min(self._left - 32, _BLOCK), "U8")
        if self._hash.digest() != self.read(32, "U8").tobytes():
            raise damaged("its checksum does not match")


def _seeks_freely(file: BinaryIO) -> bool:
    """A compressed stream also calls itself seekable, but reads all that it passes over."""
    raw: object = file.raw if isinstance(file, io.BufferedReader | io.BufferedRandom) else file
    return isinstance(raw, io.FileIO | io.BytesIO) and raw.seekable()


def damaged(cause: str) -> FormatError:
    return FormatError(f"the file is damaged or was altered: {printable(cause)}. Get another copy.")


def _would_block(cause: str) -> BlockingIOError:
    return BlockingIOError(errno.EAGAIN, f"the stream {cause}. Use a blocking one, or io.BytesIO.")


def _foreign(cause: str) -> FormatError:
    return FormatError(f"this is not a file that fhe_gpu saved: {cause}.")


def _truncated(missing: int) -> FormatError:
    return FormatError(f"the file is truncated, by {missing} bytes or more. Get another copy.")


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
