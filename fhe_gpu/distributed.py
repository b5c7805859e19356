"""Batches over a Dask cluster. It needs the ``dask`` extra, on the workers too."""

from __future__ import annotations

import hashlib
import io
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from . import nests
from .arrays import EncryptedArray
from .arrays.chunks import held_of
from .backend.libraries import import_optional
from .checks import integer
from .ckks import Ciphertext, Context, SecretKey
from .ckks.access import context_of, evaluator_of, owner_of
from .ckks.evaluator import Evaluator, Options
from .errors import FHEError, KeyMismatchError
from .params import Parameters
from .programs.batches import cut, joined, rows_in
from .programs.program import Plan
from .rlwe.masters import MasterKeys

__all__ = ["map", "release"]

_CHUNKS_A_WORKER = 4
_FUNCTIONS_KEPT = 4
_MOST_SENDINGS = 4  # of the keys in one call, while another client releases them

_lock = threading.Lock()


def map(
    client: Any,
    function: Callable[..., Any],
    x: Any,
    *,
    chunk: int | None = None,
    device: str = "auto",
) -> Any:
    """``function(x)``, with the batch cut into chunks that run on the workers of a Dask client.

    ``function`` is a circuit, a network, or any function that treats each vector or row on its
    own. The public keys go to each worker once, to later ones too, and stay until ``release``. If a
    worker dies, its chunks run on another.

    Args:
        x: a batch of vectors, or an array or table, whose rows are cut. A tuple or dict has
            several arguments, which are cut alike. Each entry of a list is a call of its own, as a
            plan needs, and the result is then a list.
        chunk: the vectors or rows in a task, rounded up to whole ciphertexts. By default, enough
            for four tasks a worker.
        device: what each worker computes on.

    Raises:
        TypeError: ``function`` refers to a secret key. Nothing is sent.
        ValueError: ``function`` does not return a vector or row for each that it takes.
    """
    if not isinstance(client, import_optional("distributed").Client):
        raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    if chunk is not None and integer("chunk", chunk) < 1:
        raise ValueError(f"chunk must be 1 or more, not {chunk}")
    encrypted = list(nests.leaves(x))
    for leaf in encrypted or [x]:
        if not isinstance(leaf, Ciphertext | EncryptedArray):
            raise TypeError(
                f"x must be a Ciphertext, an encrypted array or a table, not {type(leaf).__name__}"
            )
    first = encrypted[0]
    evaluator = owner_of(first if isinstance(first, Ciphertext) else held_of(first).data)
    if type(x) is list:
        return _run(client, function, x, evaluator, device)
    if isinstance(function, Plan):
        return _run(client, function, [x], evaluator, device)[0]
    tasks = _CHUNKS_A_WORKER * max(len(client.nthreads()), 1)
    chunks = cut(x, chunk or -(-rows_in(x) // tasks))
    return joined(_run(client, function, chunks, evaluator, device), [rows_in(c) for c in chunks])


def _run(
    client: Any, function: Callable[..., Any], calls: list[Any], evaluator: Evaluator, device: str
) -> list[Any]:
    """The result of each call."""
    program = _dumps(function, evaluator)
    parcels, payloads = _parcels(evaluator), [_dumps(x, evaluator) for x in calls]
    missing = parcels.keys() - _registered(client)
    results: dict[int, Any] = {}
    for _ in range(_MOST_SENDINGS):
        # As plugins, which the scheduler hands to every worker before its first task.
        for name in sorted(missing):
            client.register_plugin(_parcel_type()(parcels[name]()), name=name)
        missing = set()
        chunks = ((i, payload) for i, payload in enumerate(payloads) if i not in results)
        work = partial(
            _work, list(parcels), Options(device, progress=False, alarms=evaluator.options.alarms)
        )
        for i, answer in _answers(client, work, program, chunks):
            if isinstance(answer, bytes):
                results[i] = _loads(answer, evaluator)
            else:
                missing |= answer
        if not missing:
            return [results[i] for i in range(len(calls))]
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
    for masters in evaluator.key_set.masters:
        digest = hashlib.sha256(repr(masters.plan).encode()).hexdigest()[:16]
        parcels[f"{prefix}-masters-{digest}"] = partial(MasterKeys, *masters)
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

    def __init__(self, options: Options, params: Parameters, identity: str) -> None:
        self.evaluator = Evaluator.open(params, options)
        self.evaluator.join(identity)
        self._ctx = context_of(self.evaluator)  # keeps the bootstrappers of arrays between tasks
        self.functions: dict[bytes, Any] = {}

    def function(self, program: bytes) -> Any:
        """A circuit builds its tables when it is unpickled, so the last few are kept."""
        known = self.functions
        known[program] = known.pop(program) if program in known else _loads(program, self.evaluator)
        if len(known) > _FUNCTIONS_KEPT:
            del known[next(iter(known))]
        return known[program]


def _work(names: list[str], options: Options, program: bytes, payload: bytes) -> bytes | set[str]:
    """The result, or those of the named parcels that this worker lacks."""
    prefix, plugins = names[0], dict(import_optional("distributed").get_worker().plugins)
    if missing := names - plugins.keys():
        return missing
    with _lock:
        home = plugins.pop(prefix)
        if options not in home.workers:
            home.workers[options] = _Worker(options, *home.contents)
        worker = home.workers[options]
        parcels = [parcel.contents for name, parcel in plugins.items() if name.startswith(prefix)]
        keys = [item for each in parcels if isinstance(each, dict) for item in each.items()]
        worker.evaluator.key_set.unpack(dict(sorted(keys, key=lambda item: item[1][0])))
        for masters in (each for each in parcels if isinstance(each, MasterKeys)):
            worker.evaluator.key_set.add_masters(masters)
        function = worker.function(program)
    x = _loads(payload, worker.evaluator)
    args, kwargs = ((), x) if type(x) is dict else (x if type(x) is tuple else (x,), {})
    return _dumps(function(*args, **kwargs), worker.evaluator)


@cache
def _parcel_type() -> Any:
    class Parcel(import_optional("distributed").WorkerPlugin):  # type: ignore[misc]
        def __init__(self, contents: object) -> None:
            self.contents = contents
            self.workers: dict[Options, _Worker] = {}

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
                raise KeyMismatchError("the function or an argument has another key set than x")
            return "keys" if isinstance(x, Evaluator) else None

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def _loads(data: bytes, evaluator: Evaluator) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: object) -> Evaluator:
            return evaluator

    return Unpickler(io.BytesIO(data)).load()
