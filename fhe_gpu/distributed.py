"""Batches over a Dask cluster. It needs the ``dask`` extra, on the workers too."""

from __future__ import annotations

import io
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from .backend.libraries import import_optional
from .checks import integer
from .ckks import Ciphertext, Context, SecretKey, stack
from .ckks.access import evaluator_of, owner_of
from .ckks.ciphertext import require_ciphertext
from .ckks.evaluator import Evaluator, Options
from .errors import FHEError, KeyMismatchError
from .params import Parameters

__all__ = ["map", "release"]

_CHUNKS_A_WORKER = 4
_FUNCTIONS_KEPT = 4
_MOST_SENDINGS = 4  # of the keys in one call, while another client releases them

_lock = threading.Lock()


def map(
    client: Any,
    function: Callable[[Ciphertext], Ciphertext],
    x: Ciphertext,
    *,
    chunk: int | None = None,
    device: str = "auto",
) -> Ciphertext:
    """``function(x)``, with the batch cut into chunks that run on the workers of a Dask client.

    ``function`` is a circuit or any function that treats each vector on its own. The public keys
    go to each worker once, to later ones too, and stay until ``release``. If a worker dies, its
    chunks run on another.

    Args:
        chunk: the vectors in a task. By default, enough for four tasks a worker.
        device: what each worker computes on.

    Raises:
        TypeError: ``function`` refers to a secret key. Nothing is sent.
        ValueError: ``function`` does not return a vector for each that it takes.
    """
    if not isinstance(client, import_optional("distributed").Client):
        raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    if len(require_ciphertext("x", x).shape) != 2:
        raise ValueError("x must be a batch. Join single vectors with fhe.stack.")
    if chunk is None:
        chunk = -(-len(x) // (_CHUNKS_A_WORKER * max(len(client.nthreads()), 1)))
    if integer("chunk", chunk) < 1:
        raise ValueError(f"chunk must be 1 or more, not {chunk}")

    evaluator = owner_of(x)
    program = _dumps(function, evaluator)
    parcels, starts = _parcels(evaluator), range(0, len(x), chunk)
    missing = parcels.keys() - _registered(client)
    results: dict[int, Ciphertext] = {}
    for _ in range(_MOST_SENDINGS):
        # As plugins, which the scheduler hands to every worker before its first task.
        for name in sorted(missing):
            client.register_plugin(_parcel_type()(parcels[name]()), name=name)
        missing = set()
        chunks = ((i, _dumps(x[i : i + chunk], evaluator)) for i in starts if i not in results)
        work = partial(_work, list(parcels), device)
        for i, answer in _answers(client, work, program, chunks):
            if isinstance(answer, bytes):
                results[i] = _loads(answer, evaluator)
            else:
                missing |= answer
        if not missing:
            return stack(y for i in starts for y in results[i])
    raise FHEError(
        "the keys keep leaving the workers. Call release only when no client is using the context."
    )


def release(client: Any, ctx: Context) -> None:
    """Take a context's keys off the workers and the scheduler, whichever client sent them.

    A later ``map`` sends them again.
    """
    prefix = _prefix(evaluator_of(ctx))
    for name in _registered(client):
        if name.startswith(prefix):
            with suppress(KeyError, ValueError):  # another client was faster
                client.unregister_worker_plugin(name)


def _prefix(evaluator: Evaluator) -> str:
    return f"fhe_gpu-{evaluator.identity}"


def _registered(client: Any) -> set[str]:
    """Only the scheduler knows, since other clients send and release keys too."""
    return set(client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins)))


def _parcels(evaluator: Evaluator) -> dict[str, Callable[[], object]]:
    """What makes the contents of each, by its name. The first is the key set's own."""
    prefix, keys = _prefix(evaluator), evaluator.key_set.named
    parcels: dict[str, Callable[[], object]] = {
        prefix: lambda: (evaluator.params, evaluator.identity)
    }
    for name, key in keys.items():
        parcels[f"{prefix}-{name}-{key.level}"] = partial(evaluator.key_set.packed, [name])
    return parcels


def _answers(
    client: Any, work: Callable[..., Any], program: bytes, chunks: Iterable[tuple[int, bytes]]
) -> Iterator[tuple[int, Any]]:
    # Data that a task's arguments hold outlives a worker, which scattered data does not.
    futures, config = {}, import_optional("dask").config
    try:
        with config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            shared = client.submit(bytes, program, pure=False)
            for i, vectors in chunks:
                futures[i] = client.submit(work, shared, vectors, pure=False)
        for i, future in futures.items():
            yield i, future.result()
    finally:
        client.cancel(list(futures.values()))


class _Worker:
    """One key set on one device of a worker."""

    def __init__(self, device: str, params: Parameters, identity: str) -> None:
        self.evaluator = Evaluator.open(params, Options(device, progress=False))
        self.evaluator.join(identity)
        self.functions: dict[bytes, Any] = {}

    def function(self, program: bytes) -> Any:
        """A circuit builds its tables when it is unpickled, so the last few are kept."""
        known = self.functions
        known[program] = known.pop(program) if program in known else _loads(program, self.evaluator)
        if len(known) > _FUNCTIONS_KEPT:
            del known[next(iter(known))]
        return known[program]


def _work(names: list[str], device: str, program: bytes, vectors: bytes) -> bytes | set[str]:
    """The result, or those of the named parcels that this worker lacks."""
    prefix, plugins = names[0], dict(import_optional("distributed").get_worker().plugins)
    if missing := names - plugins.keys():
        return missing
    with _lock:
        home = plugins.pop(prefix)
        if device not in home.workers:
            home.workers[device] = _Worker(device, *home.contents)
        worker = home.workers[device]
        keys = [
            item
            for name, parcel in plugins.items()
            if name.startswith(prefix)
            for item in parcel.contents.items()
        ]
        worker.evaluator.key_set.unpack(dict(sorted(keys, key=lambda item: item[1][0])))
        function = worker.function(program)
    x = _loads(vectors, worker.evaluator)
    y = function(x)
    if not isinstance(y, Ciphertext) or y.shape[:-1] != x.shape[:-1]:
        found = f"the shape {y.shape}" if isinstance(y, Ciphertext) else f"a {type(y).__name__}"
        raise ValueError(
            f"the function must return a ciphertext with a vector for each that it takes, but for "
            f"the shape {x.shape} it returned {found}"
        )
    return _dumps(y, worker.evaluator)


@cache
def _parcel_type() -> Any:
    class Parcel(import_optional("distributed").WorkerPlugin):  # type: ignore[misc]
        def __init__(self, contents: object) -> None:
            self.contents = contents
            self.workers: dict[str, _Worker] = {}

    return Parcel


def _dumps(value: object, evaluator: Evaluator) -> bytes:
    """With a mere reference in place of the keys."""

    class Pickler(import_optional("cloudpickle").Pickler):  # type: ignore[misc]
        def persistent_id(self, x: object) -> str | None:
            if isinstance(x, SecretKey):
                raise TypeError(
                    "the function refers to a secret key, which must not go to the workers. "
                    "Decrypt its result here instead."
                )
            if isinstance(x, Evaluator) and not x.has_key_set(evaluator.params, evaluator.identity):
                raise KeyMismatchError("the function uses another key set than that of x")
            return "keys" if isinstance(x, Evaluator) else None

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def _loads(data: bytes, evaluator: Evaluator) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: object) -> Evaluator:
            return evaluator

    return Unpickler(io.BytesIO(data)).load()
