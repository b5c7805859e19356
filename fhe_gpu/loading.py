"""Reads what ``save`` wrote, trusting nothing in it."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .arrays import EncryptedArray
from .arrays.stored import array_reader
from .backend.graph import unrecorded
from .checks import between, flag
from .ckks import Ciphertext, Context, SecretKey
from .ckks.access import context_of, evaluator_of, secret_key_of
from .ckks.evaluator import Evaluator, Options, live_evaluators
from .ckks.layout import Layout
from .ckks.stored import MOST_ITEMS, pair_tensors, read_words
from .ckks.stored_keys import KeyList, read_keys
from .errors import DepthError, FormatError, KeyMismatchError, ParameterError
from .files import File, Reader, Tensor, reading
from .files.container import damaged
from .files.paths import SECRET_KIND
from .files.pools import ReadPools, tensors_of
from .frames.labelled import TABLE_KIND, array_tensors
from .frames.stored import read_labelled
from .params import Parameters, stored
from .params.access import top_level
from .programs.format1 import NETWORK_INTERFACE_KIND, NETWORK_KIND, old_interface, old_network
from .programs.interface import INTERFACE_KIND, Interface
from .programs.reading import read_interface, read_program
from .programs.saving import PROGRAM_KIND

_KEYLESS = INTERFACE_KIND, PROGRAM_KIND, NETWORK_INTERFACE_KIND, NETWORK_KIND


class Contents(NamedTuple):
    """What a checked header says."""

    params: Parameters
    identity: str | None
    facts: dict[str, object]  # for people to read
    read: Callable[..., Any]  # takes an evaluator, unless the kind has no keys


def load(
    file: File,
    *,
    context: Context | None = None,
    device: str = "auto",
    allow_insecure: bool = False,
    **options: Any,
) -> Any:
    """The context, secret key, ciphertext, array, table or program in a path or binary file object.

    Args:
        context: the one that a ciphertext or secret key is to belong to. Without it, they join a
            live context of their key set on ``device``, or else come without public keys.
        allow_insecure: accept parameters of less than 128-bit security.
        options: more keywords of ``Context``, for loading one.

    Raises:
        FormatError: the file is truncated, altered, foreign, newer, insecure or beyond a limit.
        KeyMismatchError: it belongs to another key set than ``context``.
    """
    flag("allow_insecure", allow_insecure)
    given = None if context is None else evaluator_of(context)
    if given and not given.backend.is_named(device):
        raise ValueError(
            f"the context is on {given.backend.name}, not {device!r}. Leave out device."
        )
    # A graph would draw a file's seeds afresh, and miss the words that no kernel writes.
    with reading(file) as opened, unrecorded():
        reader = Reader(opened)
        params, identity, _, read = contents(reader)
        is_context = reader.kind == "context"
        if given and (is_context or reader.kind in _KEYLESS):
            raise ValueError(f"a {reader.kind} does not belong to a context. Leave out context.")
        if options and not is_context:
            raise TypeError(f"only a context takes {', '.join(options)}; this is a {reader.kind}")
        if given and not given.has_key_set(params, identity):
            raise KeyMismatchError(
                f"this {reader.kind} belongs to another key set. Load it with its own context."
            )
        if not given and params.security is None and not allow_insecure:
            raise FormatError(
                "the file's parameters are not rated for 128-bit security. If you know and accept "
                "that, pass allow_insecure=True."
            )
        if reader.kind in _KEYLESS:
            with _as_damage():
                loaded = read()
            reader.finish()
            return loaded
        if is_context:
            evaluator = evaluator_of(Context(params, device, **options))
        else:
            live = (e for e in live_evaluators(params, identity) if e.backend.is_named(device))
            evaluator = given or next(live, None) or Evaluator.open(params, Options(device))
        loaded = read(evaluator)
        reader.finish()
    if identity:
        evaluator.join(identity)
    return loaded


def contents(reader: Reader) -> Contents:
    kinds = {
        "context": _context,
        SECRET_KIND: _secret,
        "ciphertext": _ciphertext,
        "array": _array,
        TABLE_KIND: _table,
        INTERFACE_KIND: _interface,
        PROGRAM_KIND: _interface,
        NETWORK_INTERFACE_KIND: _interface,
        NETWORK_KIND: _network,
    }
    if "multiparty" in reader.kind:
        raise FormatError(
            f"the file holds a {reader.kind!r:.40}. Give it to the classes of fhe.multiparty."
        )
    if reader.kind not in kinds:
        raise FormatError(
            f"the file holds a {reader.kind!r:.40}, which this fhe_gpu does not know. Upgrade it."
        )
    with _as_damage():
        params, identity = (
            stored.rebuild(reader.description["parameters"]),
            reader.description["key_set"],
        )
        is_bare = identity is None and reader.kind in ("context", *_KEYLESS)
        if not is_bare and not re.fullmatch("[0-9a-f]{32}", identity):
            raise ValueError("the key set's identity is malformed")
        return Contents(params, identity, *kinds[reader.kind](reader, params))


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except KeyError as error:
        raise damaged(f"its header lacks {error}") from None
    except DepthError as error:
        raise damaged(str(error)[:300].partition(". ")[0]) from None
    except (
        ParameterError,
        ValueError,
        TypeError,
        OverflowError,
        IndexError,
        RecursionError,
    ) as error:
        raise damaged(str(error)[:300].rstrip(".")) from None


def _context(reader: Reader, params: Parameters) -> tuple[dict[str, object], Any]:
    listed = KeyList.read(reader, params)

    def read(evaluator: Evaluator) -> Context:
        read_keys(reader, listed, evaluator.key_set, evaluator.progress)
        return context_of(evaluator)

    return listed.facts, read


def _secret(reader: Reader, params: Parameters) -> tuple[dict[str, object], Any]:
    reader.expect([Tensor("secret", "I8", (2 * params.slots,))])

    def read(evaluator: Evaluator) -> SecretKey:
        coefficients = reader.read(2 * params.slots, "I8")
        if not np.isin(coefficients, (-1, 0, 1)).all():
            raise damaged("the secret is not ternary")
        return secret_key_of(evaluator, coefficients)

    return {}, read


def _ciphertext(
    reader: Reader, params: Parameters, more: Sequence[Tensor] = ()
) -> tuple[dict[str, object], Any]:
    described = reader.description
    level, seeded = (
        between("the level", described["level"], 0, top_level(params)),
        flag("seeded", described["seeded"]),
    )
    layout = Layout(
        None
        if described["batch"] is None
        else between("the batch", described["batch"], 1, MOST_ITEMS),
        between("the length", described["length"], 1, params.slots),
        flag("complex", described["complex"]),
    )
    primes, items = params.levels[level], layout.batch or 1
    reader.expect([*pair_tensors("words", len(primes), items, 2 * params.slots, seeded), *more])

    def read(evaluator: Evaluator) -> Ciphertext:
        ring, seed = evaluator.ring, reader.read(32, "U8").tobytes() if seeded else None
        with ring.backend:
            words = (
                ring.seeded(primes, items, seed)
                if seed
                else ring.backend.words(len(primes), items, 2)
            )
        read_words(reader, ring, primes, words[:, :, :1] if seed else words)
        return Ciphertext(evaluator, words, level, layout, seed)

    return {
        "level": level,
        "shape": layout.shape,
        "values": "complex" if layout.is_complex else "real",
    }, read


def _array(reader: Reader, params: Parameters) -> tuple[dict[str, object], Any]:
    shape, tensors, read_rest = array_reader(reader, params)
    facts, read_vectors = _ciphertext(reader, params, tensors)

    def read(evaluator: Evaluator) -> EncryptedArray:
        data = read_vectors(evaluator)
        with _as_damage():
            return EncryptedArray(read_rest(evaluator, data))

    return facts | {"shape": shape}, read


def _table(reader: Reader, params: Parameters) -> tuple[dict[str, object], Any]:
    described = reader.description
    sizes = [between("an array's size", size, 1, 1 << 48) for size in described["sizes"]]
    between("the number of arrays", len(sizes), 1, MOST_ITEMS)
    reader.expect(array_tensors(sizes))

    def read_array(size: int, evaluator: Evaluator) -> Any:
        inner = Reader(io.BytesIO(reader.read(size, "U8")))
        if inner.kind != "array" or (own := contents(inner))[:2] != (params, described["key_set"]):
            raise damaged("a column is not an array of its table's key set")
        return own.read(evaluator)

    def read(evaluator: Evaluator) -> Any:
        arrays = [read_array(size, evaluator) for size in sizes]
        with _as_damage():
            return read_labelled(described["labels"], arrays, [x.shape for x in arrays])

    return {"arrays": len(sizes)}, read


def _interface(reader: Reader, params: Parameters) -> tuple[dict[str, object], Any]:
    if reader.kind == NETWORK_INTERFACE_KIND:
        interface = old_interface(reader.description, params)
        reader.expect([])
        return _shapes(interface), lambda: interface
    reader.expect(tensors_of(reader.description["numbers"]))
    pools = ReadPools(reader)
    interface = read_interface(reader.description, params, pools)
    read = partial(read_program, reader.description, interface, pools)
    return _shapes(interface), read if reader.kind == PROGRAM_KIND else lambda: interface


def _network(reader: Reader, params: Parameters) -> tuple[dict[str, object], Any]:
    signature, read = old_network(reader, params)
    return _shapes(Interface(params, {}, signature)), read


def _shapes(interface: Interface) -> dict[str, object]:
    return {name: getattr(interface, name) for name in ("input_shape", "output_shape", "pack")}
