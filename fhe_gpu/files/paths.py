"""Paths and file objects. A path is replaced in one step, and only by a whole file."""

import io
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

from .container import damaged

File: TypeAlias = str | os.PathLike[str] | BinaryIO

SECRET_KIND = "secret key"

_SECRET_HEADER_BYTES = 1 << 16  # far more than any has


@contextmanager
def reading(file: File) -> Iterator[BinaryIO]:
    """A file object is left just after the object, so a stream can hold several."""
    if not isinstance(file, str | os.PathLike):
        yield _binary(file, "read")
        return
    with open(file, "rb") as opened:
        yield opened
        if opened.read(1):
            raise damaged("it goes on after its checksum")


@contextmanager
def writing(file: File, *, secret: bool = False, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Without ``overwrite``, a secret replaces nothing, and nothing replaces a secret."""
    if not isinstance(file, str | os.PathLike):
        yield _binary(file, "write")
        return
    if os.path.exists(file) and not os.path.isfile(file):  # a pipe or a device
        with open(file, "wb") as opened:
            yield opened
        return
    path = Path(os.path.realpath(file))
    if not path.parent.is_dir():
        raise FileNotFoundError(f"the folder {str(path.parent)!r} does not exist. Create it first.")
    if path.exists() and not overwrite and (secret or _holds_a_secret(path)):
        cause = "already exists. Pass overwrite=True" if secret else "holds a secret key. Delete it"
        raise FileExistsError(f"{str(path)!r} {cause}, or choose another name.")
    draft = path.with_name(f".fhe_gpu-{secrets.token_hex(8)}.part")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if secret else 0o666)) as opened:
            yield opened
            opened.flush()
            os.fsync(opened.fileno())
        if secret and not overwrite:
            path.touch(0o600, exist_ok=False)  # someone else may have been faster
        elif not secret and path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _holds_a_secret(path: Path) -> bool:
    """Even one that cannot be loaded here, being of a newer version or damaged."""
    with path.open("rb") as file:
        start = file.read(_SECRET_HEADER_BYTES)
    return b'"fhe_gpu"' in start and bool(re.search(rb'"kind"\s*:\s*"secret', start))


def _binary(file: BinaryIO, method: str) -> BinaryIO:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(
            f"expected a path or a file opened in binary mode, not {type(file).__name__}. "
            "For bytes in memory, use io.BytesIO."
        )
    return file
