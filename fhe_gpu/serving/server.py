"""A program behind a port."""

from __future__ import annotations

import math
import numbers
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from ..backend.libraries import import_optional
from ..backend.tuning import cache_file
from ..checks import between
from ..programs.program import Program
from .engine import Engine
from .protocol import ServerError, checked_token, is_loopback, keys_digest
from .store import KeyStore

_KEEP_ALIVE = 30  # seconds; longer than clients keep a connection, so they never use a closed one
_MANY = 1 << 20


class Server:
    """Answers encrypted queries to a plan or a network. ``fhe-gpu serve`` runs one.

    It takes its port at once. ``run`` then serves until it is interrupted, and ``with`` serves from
    a thread. All clients share one copy of the weights, and use the device in turn.

    Args:
        host: any but loopback needs a ``token``.
        port: 0 takes a free one.
        token: what every client must present.
        store: the folder of the clients' keys, which serves again after a restart. By default it
            is in the user's cache folder, and depends on the port and on the program's keys.
        key_memory: the most bytes of keys on the device; by default a quarter of its memory. Other
            key sets wait on disk.
        key_sets: the most on disk.
        idle_days: after which a key set gives way to a new one, if there is no other room.
        queue: the most uploads and queries that may be arriving, waiting or running.
        batch: the most items in a query to a network, unless it packs them.
        timeout: the seconds for which a request's body may stop arriving.
        alarms: as for ``Context``.

    Attributes:
        url: for ``Client``.
        store: the folder of the clients' keys.
        device: where it computes.

    Raises:
        ServerError: the port or the store is taken.
    """

    def __init__(
        self,
        program: Program,
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        token: str | None = None,
        device: str = "auto",
        store: str | os.PathLike[str] | None = None,
        key_memory: int | None = None,
        key_sets: int = 64,
        idle_days: float = 7,
        queue: int = 64,
        batch: int = 16,
        timeout: float = 60,
        alarms: bool = True,
    ) -> None:
        if not isinstance(program, Program):
            raise TypeError(f"program must be a plan or a network, not {type(program).__name__}")
        if not checked_token(token) and not is_loopback(host):
            raise ValueError(
                f"listening on {host!r} needs a token, since others could reach it. Give one, or "
                "listen on 127.0.0.1."
            )
        for name, count in [("key_sets", key_sets), ("queue", queue), ("batch", batch)]:
            between(name, count, 1, _MANY)
        for name, span in [("idle_days", idle_days), ("timeout", timeout)]:
            if not isinstance(span, numbers.Real) or not 0 < span <= math.inf:
                raise ValueError(f"{name} must be a number above 0, not {span!r}")
        if key_memory is not None:
            between("key_memory", key_memory, 0, 1 << 60)
        uvicorn, _ = import_optional("uvicorn"), import_optional("fastapi")
        from .routes import Queue, application

        with ExitStack() as resources:
            self._socket = resources.enter_context(
                _listening(host, between("port", port, 0, 65535))
            )
            port = self._socket.getsockname()[1]
            self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            self.store = _default_store(program, port) if store is None else Path(store)
            engine = Engine(program, device, key_memory, batch, alarms)
            keys = KeyStore(self.store, engine, key_sets, idle_days * 86400)
            resources.callback(keys.close)
            worker = resources.enter_context(ThreadPoolExecutor(1, "fhe_gpu"))
            app = application(engine, keys, Queue(worker, queue, timeout), token)
            config = uvicorn.Config(
                app, log_config=None, lifespan="off", timeout_keep_alive=_KEEP_ALIVE
            )
            self.device, self._uvicorn = engine.device, uvicorn.Server(config)
            self._resources = resources.pop_all()

    def run(self) -> None:
        """Serve until Ctrl-C or SIGTERM, and then finish the requests in hand."""
        if self._socket.fileno() < 0:
            raise ServerError("this server has stopped. Make another.")
        with self._resources:
            self._uvicorn.run([self._socket])

    def __enter__(self) -> Server:
        self._thread = threading.Thread(target=self.run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._uvicorn.should_exit = True
        self._thread.join()

    def __repr__(self) -> str:
        return f"Server({self.url!r}, device={self.device!r})"


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ServerError(f"cannot listen on {host}:{port} ({error}). Take another port.") from None
    # Otherwise an answer's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _default_store(program: Program, port: int) -> Path:
    return cache_file().parent / "serving" / f"{port}-{keys_digest(program.interface)}"
