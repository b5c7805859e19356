"""The side that owns the data and the secret."""

from __future__ import annotations

import io
import os
import threading
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .. import nests
from ..arrays import EncryptedArray
from ..checks import flag
from ..errors import FormatError, ParameterError
from ..files import writing
from ..frames.labelled import TABLE_KIND
from ..loading import load
from ..params.security import max_log_qp
from ..programs.interface import INTERFACE_KIND, Interface, signature_of
from ..programs.upload import checked_limit
from .batches import joined, parts_of
from .connection import Connection
from .protocol import ServerError, read_message, require_kind, write_message
from .wallet import Wallet

_INTERFACE = "interface.fhe"


class Client:
    """Sends encrypted queries to ``fhe-gpu serve``. It needs no GPU, no PyTorch and no weights.

    It fetches the program's interface and checks it, makes a secret, and uploads the public keys.
    The secret never leaves it. Threads may share one client.

    Args:
        token: the server's, if it has one.
        folder: where to keep the secret and the keys, so that the next run neither makes nor
            uploads them. With none, the server's copy of the keys goes when the client does.
        security: the fewest bits to accept: 128, 192 or 256. ``None`` accepts insecure parameters.
        upload_bytes: the most that it will make and upload.
        timeout: the seconds to wait for an answer, or None for no limit.
        progress: show bars while keys take more than a few seconds to make or to upload.

    Attributes:
        interface: of the server's program.

    Raises:
        ServerError: the server cannot be reached, or refuses.
        ParameterError: what it proposes is not secure enough, or its keys are too large.
        FormatError: its interface is malformed, or has keys beyond the security table.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        security: int | None = 128,
        upload_bytes: int | None = 16 << 30,
        device: str = "cpu",
        timeout: float | None = 3600,
        progress: bool = True,
    ) -> None:
        max_log_qp(16, security)  # refuses any other number
        limit, home = checked_limit(upload_bytes), None if folder is None else Path(folder)
        self._connection = Connection(url, token, timeout, flag("progress", progress))
        self._uploading = threading.Lock()
        with ExitStack() as on_failure:
            on_failure.callback(self._connection.close)
            self._most_items = self._connection.most_items()
            self.interface = _fetched(self._connection, home)
            _check_proposal(self.interface, security, limit)
            self._wallet = Wallet(self.interface, home, device, progress)
            self._ticket = self._wallet.ticket(self._connection.url)
            self._ensure_keys()
            on_failure.pop_all()
        passing = None if home else self._ticket
        self._close = weakref.finalize(self, _leave, self._connection, passing, os.getpid())

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """The program's outputs for these plain arguments, which are those of its ``encrypt``.

        A network's batch may have any size. If the server has lost the keys, they go again.

        Whether decryption warns or fails depends on the secret, so the server must not learn it.
        Never send a query again, or stop sending, because it did.

        Raises:
            ServerError: the server cannot be reached, or refuses.
            ValueError: a shape is wrong, or a value is outside the interval that a plan assumed.
        """
        self._require_open()
        parts = parts_of(self.interface, (args, kwargs), self._most_items)
        secret = self._wallet.secret
        queries = (self.interface.encrypt(secret, *args, **kwargs) for args, kwargs in parts)
        # Nothing is decrypted before the last query has gone, so a failure cannot hold one back.
        answers = list(map(self._answer, queries))
        return joined(list(map(secret.decrypt, answers)))

    def delete_keys(self) -> None:
        """Take its keys off the server. A later ``predict`` uploads them again."""
        self._require_open()
        try:
            self._connection.forget_keys(self._ticket, patiently=True)
        except ServerError as error:
            if error.status != 404:
                raise

    def close(self) -> None:
        """With no ``folder``, this takes its keys off the server. ``with`` calls it."""
        self._close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._connection.url!r}, {self.interface})"

    def _require_open(self) -> None:
        if not self._close.alive:
            raise ValueError("this client is closed. Make another.")

    def _ensure_keys(self) -> None:
        with self._uploading:
            self._connection.ensure_keys(self._ticket, self._wallet.keys_file)

    def _answer(self, query: Any) -> Any:
        file, arrays = io.BytesIO(), tuple(signature_of(self.interface).bound([query], {}))
        write_message(file, arrays)
        try:
            data = self._connection.predict(self._ticket, file.getvalue())
        except ServerError as error:
            if error.status != 404:
                raise
            self._ensure_keys()
            data = self._connection.predict(self._ticket, file.getvalue())
        answer = read_message(io.BytesIO(data), self._wallet.ctx, ("array", TABLE_KIND))
        _check_shapes(self.interface, arrays[0], answer)
        return answer


def _fetched(connection: Connection, folder: Path | None) -> Interface:
    kept = folder and folder / _INTERFACE
    known = kept.read_bytes() if kept and kept.exists() else b""
    data = connection.interface(known)
    require_kind(file := io.BytesIO(data), INTERFACE_KIND)
    interface: Interface = load(file, allow_insecure=True)
    if kept and data is not known:
        kept.parent.mkdir(0o700, parents=True, exist_ok=True)
        with writing(kept) as opened:
            opened.write(data)
    return interface


def _check_proposal(interface: Interface, security: int | None, upload_bytes: int | None) -> None:
    """Loading has rated the parameters by their primes, whatever the file claims."""
    rated = interface.parameters.security
    if security and (rated or 0) < security:
        raise ParameterError(
            f"the server's parameters are not rated for {security}-bit security, so no keys were "
            f"made. If you know and accept that, pass security={rated}."
        )
    if upload_bytes is not None and (size := interface.upload_bytes) > upload_bytes:
        raise ParameterError(
            f"the server asks for {size:,} bytes of keys, but the limit is {upload_bytes:,}. Pass "
            "a larger upload_bytes, or have the program compiled with a smaller one."
        )


def _check_shapes(interface: Interface, argument: EncryptedArray, answer: Any) -> None:
    signature, arrays = signature_of(interface), nests.leaves(answer)
    batch = argument.shape[: signature.batched]
    promised = {batch + shape[signature.batched :] for shape in signature.output_shapes}
    if {x.shape for x in arrays if isinstance(x, EncryptedArray)} != promised:
        raise FormatError("the answer does not have the shapes that the server's interface states")


def _leave(connection: Connection, ticket: str | None, owner: int) -> None:
    """Keys that a server could not be told to drop give way there once they are idle."""
    if os.getpid() == owner:  # and not a forked child
        with suppress(ServerError):
            if ticket:
                connection.forget_keys(ticket, patiently=False)
        connection.close()
