"""Clients' key sets: all of them on disk, and those that were used last on the device."""

import fcntl
import hashlib
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..ckks import Context
from ..errors import FormatError, KeyMismatchError
from .engine import Engine
from .protocol import ServerError

_SUFFIX, _DRAFT = ".keys", ".upload"


class KeyStore:
    """A key set's file is named by a hash of its client's ticket, which is not kept.

    One thread at a time may call ``admit``, ``context`` and ``delete``.

    Args:
        most: on disk, with those that are arriving.

    Raises:
        ServerError: another server uses the folder.
    """

    def __init__(self, folder: Path, engine: Engine, most: int, idle_seconds: float) -> None:
        self.folder, self.resident, self.most = folder, engine.resident, most
        self._load, self._idle_seconds = engine.load, idle_seconds
        self._loaded: dict[Path, Context] = {}  # the least recently used first
        self._arriving: list[Path] = []
        self._counting = threading.Lock()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._lock_file = (folder / "lock").open("a")
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock_file.close()
            raise ServerError(
                f"another server keeps its keys in {str(folder)!r}. Give each a store of its own."
            ) from None
        for draft in folder.glob("*" + _DRAFT):  # of a server that was killed
            draft.unlink()

    def close(self) -> None:
        self._loaded.clear()
        self._lock_file.close()

    def counts(self) -> tuple[int, int]:
        """The key sets on disk, and those on the device."""
        return len(self._files()), len(self._loaded)

    def require(self, ticket: str) -> Path:
        if not (path := self._path(ticket)).exists():
            raise ServerError("the server has no keys under this ticket. Upload them.", 404)
        return path

    def require_room(self, ticket: str) -> None:
        """If it is full, the key set that has been idle for longest gives way, once it is due."""
        with self._counting:
            self._make_room(self._path(ticket))

    @contextmanager
    def draft(self, ticket: str) -> Iterator[Path]:
        """Where to write an upload. It holds a place among the key sets, and is then removed."""
        path, draft = self._path(ticket), self.folder / (secrets.token_hex(8) + _DRAFT)
        with self._counting:
            self._make_room(path)
            if path in self._arriving:
                raise ServerError("keys are being uploaded under this ticket. Try again.", 409)
            self._arriving.append(path)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
            with self._counting:
                self._arriving.remove(path)

    def admit(self, ticket: str, draft: Path) -> None:
        """It replaces the ticket's earlier keys only once it has loaded."""
        path = self._path(ticket)
        self._loaded.pop(path, None)
        ctx = self._brought(draft)
        with self._counting:
            draft.replace(path)
        self._loaded[path] = ctx

    def context(self, ticket: str) -> Context:
        with self._counting:
            path = self.require(ticket)
            os.utime(path)
        try:
            ctx = self._loaded.pop(path) if path in self._loaded else self._brought(path)
        except (FormatError, KeyMismatchError):
            self.delete(ticket)
            raise ServerError("the stored keys no longer serve. Upload them again.", 404) from None
        self._loaded[path] = ctx
        return ctx

    def delete(self, ticket: str) -> None:
        with self._counting:
            path = self.require(ticket)
            path.unlink()
        self._loaded.pop(path, None)

    def _brought(self, file: Path) -> Context:
        while len(self._loaded) >= self.resident:
            del self._loaded[next(iter(self._loaded))]
        return self._load(file)

    def _make_room(self, path: Path) -> None:
        while len({*(files := self._files()), *self._arriving, path}) > self.most:
            if path in files:
                return
            oldest = min(files, key=os.path.getmtime, default=None)
            if not oldest or time.time() - os.path.getmtime(oldest) < self._idle_seconds:
                raise ServerError(
                    f"the server holds its limit of {self.most} key sets. Try again later.", 507
                )
            oldest.unlink()

    def _files(self) -> list[Path]:
        return list(self.folder.glob("*" + _SUFFIX))

    def _path(self, ticket: str) -> Path:
        return self.folder / (hashlib.sha256(ticket.encode()).hexdigest() + _SUFFIX)
