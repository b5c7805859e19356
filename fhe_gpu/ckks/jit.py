"""Functions of ciphertexts as CUDA graphs."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, ParamSpec, TypeVar

from .. import nests
from ..backend import Array
from ..backend.graph import Graph, Recording, inside_jit
from ..errors import KeyMismatchError
from .captured import VALUES, Opaque, Token, state_of
from .container import Container
from .encrypted import Encrypted
from .evaluator import Evaluator
from .layout import Layout

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MOST_GRAPHS = 32  # of one function and context

_lock = threading.Lock()


class _Form(NamedTuple):
    """A ciphertext without its words."""

    kind: type[Encrypted]
    level: int
    layout: Layout
    parts: int

    @classmethod
    def of(cls, x: Encrypted) -> "_Form":
        return cls(type(x), x._level, x._layout, x._words.shape[2])

    def copy(self, evaluator: Evaluator, words: Array, out: Array = None) -> Encrypted:
        words = evaluator.ring.copy(evaluator.params.levels[self.level], words, out)
        return self.kind(evaluator, words, self.level, self.layout)


class _Replay(NamedTuple):
    graph: Graph
    result: Any  # with forms in place of ciphertexts

    def __call__(self, evaluator: Evaluator, inputs: list[Encrypted]) -> Any:
        outputs = iter(self.graph.outputs)
        with evaluator.backend:
            for x, place in zip(inputs, self.graph.inputs, strict=True):
                _Form.of(x).copy(evaluator, x._words, place)
            self.graph.launch()
            return _replace(_Form, lambda form: form.copy(evaluator, next(outputs)), self.result)


def jit(fn: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Record ``fn`` once for each signature as a CUDA graph, and replay that on later calls.

    A signature is the shapes and levels of the ciphertexts among the arguments, and the values of
    the other arguments. Both arguments and results may be nested in tuples, lists and dicts.
    ``fn`` itself runs only when it is recorded, so whatever else it reads is fixed from then on.
    Encryption inside it draws fresh randomness on every replay. It simply runs on the CPU, and
    when given a callable with state that cannot be compared, such as an instance of your class.

    Raises:
        TypeError: an argument or result is of a kind whose changes a replay would miss.
        FHEError: ``fn`` decrypts.
    """
    if not callable(fn):
        raise TypeError(f"jit takes a function, not {type(fn).__name__}")
    token = Token()

    @functools.wraps(fn, updated=())
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        return _call(token, fn, args, kwargs)

    return run


def _call(token: Token, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if any(
        isinstance(x, Container) and not isinstance(next(iter(x._ciphertexts), None), Encrypted)
        for x in nests.leaves((args, kwargs))
    ):
        return fn(*args, **kwargs)  # on the stand-ins of fhe.plan
    opaque: list[object] = []
    signature = _signature((args, kwargs), opaque)
    inputs = [x for x in _leaves((args, kwargs)) if isinstance(x, Encrypted)]
    evaluator = _common_evaluator(inputs)
    if evaluator is None or not evaluator.backend.replays or opaque or inside_jit.get():
        return _run_checked(fn, args, kwargs, inputs)
    with _lock:
        known: dict[object, _Replay] = evaluator.graphs.setdefault(token, {})
        if replay := known.pop(signature, None):
            known[signature] = replay
    if replay:
        return replay(evaluator, inputs)
    result, replay = _record(evaluator, fn, args, kwargs)
    with _lock:
        known[signature] = replay
        if len(known) > _MOST_GRAPHS:
            del known[next(iter(known))]
    return result


def _record(evaluator: Evaluator, fn: Callable[..., Any], *arguments: Any) -> tuple[Any, _Replay]:
    # Copies tell an argument from the same ciphertext in another argument or in a closure.
    with evaluator.backend:
        args, kwargs = _replace(
            Encrypted, lambda x: _Form.of(x).copy(evaluator, x._words), arguments
        )
    inputs = [x for x in _leaves((args, kwargs)) if isinstance(x, Encrypted)]
    recording = Recording(evaluator.backend, [x._words for x in inputs])
    with recording.active():
        result = _run_checked(fn, args, kwargs, inputs)
    with evaluator.backend:
        outputs = [x._words for x in _leaves(result) if isinstance(x, Encrypted)]
        graph = recording.graph(outputs, evaluator.options.scheduler)
    return result, _Replay(graph, _replace(Encrypted, _Form.of, result))


def _run_checked(fn: Callable[..., Any], args: Any, kwargs: Any, inputs: list[Encrypted]) -> Any:
    token = inside_jit.set(True)
    try:
        result = fn(*args, **kwargs)
    finally:
        inside_jit.reset(token)
    outputs = [x for x in _leaves(result) if not isinstance(x, VALUES)]
    for x in outputs:
        if not isinstance(x, Encrypted):
            raise TypeError(
                f"a function under fhe.jit returned a {type(x).__name__}. Return ciphertexts, "
                "alone or in tuples, lists and dicts."
            )
    _common_evaluator(inputs + outputs)
    return result


def _common_evaluator(ciphertexts: list[Encrypted]) -> Evaluator | None:
    evaluators = {x._evaluator for x in ciphertexts}
    if len(evaluators) > 1:
        raise KeyMismatchError(
            "a function under fhe.jit must take and return ciphertexts of a single context"
        )
    return evaluators.pop() if evaluators else None


def _signature(x: Any, opaque: list[object]) -> object:
    """Adds to ``opaque`` the callables that no signature can stand for."""
    if isinstance(x, Encrypted):
        return _Form.of(x)
    if isinstance(x, Container):
        return x._facts(), *map(_Form.of, x._ciphertexts)
    if isinstance(x, nests.Branch):
        return repr(nests.description_of(x)), *(_signature(y, opaque) for y in nests.leaves(x))
    if nests.is_nest(x):
        return type(x), *(_signature(y, opaque) for y in (x.items() if type(x) is dict else x))
    try:
        return state_of(x)
    except Opaque:
        if not callable(x) and not hasattr(x, "_evaluator"):
            raise TypeError(
                f"fhe.jit cannot tell when a {type(x).__name__} argument changes. Pass "
                "ciphertexts, numbers, NumPy arrays or plaintexts from ctx.encode."
            ) from None
        opaque.append(x)
        return None


def _leaves(x: Any) -> Iterator[Any]:
    for entry in nests.leaves(x):
        yield from entry._ciphertexts if isinstance(entry, Container) else [entry]


def _replace(kind: type, function: Callable[[Any], Any], x: Any) -> Any:
    def inside(entry: Any) -> Any:
        if isinstance(entry, Container):
            return entry._holding([_replace(kind, function, y) for y in entry._ciphertexts])
        return function(entry)

    return nests.replaced((kind, Container), inside, x)
