"""The same program, with keys whose file is within a limit."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from ..backend import Array
from ..checks import between
from ..compiler.compiled import Compiled
from ..compiler.ports import Port
from ..compiler.upload import Option, options, with_more_masters
from ..errors import DepthError, ParameterError
from ..params import Parameters
from .interface import signature_of
from .program import Program, simulated

_Program = TypeVar("_Program", bound=Program)
_Cached = TypeVar("_Cached", bound=Program | Compiled)

_FINALISTS = 2  # of each depth, that run on the trace back end
_NEAR_TIES = 8  # whose headers decide which file is smallest
_LEAST_DEPTH = 9
_UNSEEN = 3  # how much more noise other inputs are taken to get than the samples


def checked_limit(upload_bytes: object) -> int | None:
    """A whole float, such as 1e9 or 1.5 * 2**30, is a number of bytes too."""
    if isinstance(upload_bytes, float) and upload_bytes.is_integer():
        upload_bytes = int(upload_bytes)
    return None if upload_bytes is None else between("upload_bytes", upload_bytes, 0, 1 << 60)


def within_upload(
    program: _Program, limit: int | None, may_change: bool = True, samples: Sequence[Array] = ()
) -> _Program:
    """The program itself if its keys fit, or else the fastest form of it whose keys do.

    Args:
        may_change: it may get other special primes and digits, and a network another depth.
        samples: a few of each input of a network, whose error rests on simulating them.

    Raises:
        ParameterError: none fits. The message gives the least limit that would do.
    """
    if limit is None or program.upload_bytes <= limit:
        return program
    if program.parameters.parties > 1:
        raise ParameterError(
            "the keys of several parties are not cut down, since their flooding counts on each "
            "rotation having its own. The least that would do is "
            f"upload_bytes={program.upload_bytes}."
        )
    own, least = program._compiled, program.upload_bytes
    forms: list[tuple[_Program, Option]] = []
    for compiled in (own, *(_shallower(own) if may_change and samples else ())):
        if any(x.seconds * own.estimate < program.seconds * compiled.estimate for x, _ in forms):
            continue
        found = options(compiled.schedule, compiled.params, limit, may_change)
        smallest = sorted(found, key=lambda option: option.tensor_bytes)[:_NEAR_TIES]
        least = min([least, *(option.file_bytes for option in smallest)])
        for option in itertools.islice(_fastest(found, limit), _FINALISTS):
            forms.append((_form(program, compiled, with_more_masters(option, limit)), option))
    if not forms:
        raise ParameterError(
            f"the keys do not fit in {limit:,} bytes. The least that would do is "
            f"upload_bytes={least} ({least / 2**20:,.1f} MiB); with no limit they take "
            f"{program.upload_bytes / 2**20:,.1f} MiB."
        )
    best, option = min(forms, key=lambda form: form[0].seconds)
    # A derived key at most doubles the variance that a key switch adds.
    growth = math.sqrt(option.choice.longest * (1 + bool(option.plan)))
    best._compiled.outputs = list(_noisier(best, growth, samples))
    return best


def _shallower(compiled: Compiled) -> Iterator[Compiled]:
    """With more bootstraps, and so with more of the security table left for master keys."""
    params = compiled.params
    for depth in range(_LEAST_DEPTH, params.depth) if params.bootstrap else ():
        with suppress(DepthError):
            other = Parameters(
                depth,
                scale_bits=params.scale_bits,
                bootstrap=True,
                security=params.security,
                log_n=params.log_n,
            )
            yield Compiled.cheapest(compiled.lowered, other, compiled.output_levels).or_slim()


def _fastest(found: Iterable[Option], limit: int) -> Iterator[Option]:
    """Of those that fit, the fastest with each set of parameters."""
    seen = set()
    for option in sorted(found, key=lambda x: (round(x.seconds, 12), x.tensor_bytes)):
        if option.params not in seen and option.tensor_bytes <= limit >= option.file_bytes:
            seen.add(option.params)
            yield option


def _form(program: _Program, compiled: Compiled, option: Option) -> _Program:
    signature = signature_of(program.interface)
    pairs = zip(signature.arguments, compiled.schedule.input_levels, strict=True)
    other = _uncached(program, "_model")
    other._compiled = _uncached(compiled, "estimate")
    other._compiled.params = option.params
    other.interface = dataclasses.replace(
        program.interface,
        parameters=option.params,
        rotation_steps=option.steps,
        _signature=signature._replace(arguments=[x._replace(level=level) for x, level in pairs]),
    )
    return other


def _uncached(value: _Cached, name: str) -> _Cached:
    twin = copy.copy(value)
    vars(twin).pop(name, None)
    return twin


def _noisier(program: Program, growth: float, samples: Sequence[Array]) -> Iterator[Port]:
    """Its outputs, if all noise grew that many times.

    A network's noise is found by simulating its samples twice, since nothing else then differs.
    """
    twice = simulated(program, [np.concatenate([x, x]) for x in samples])[0] if samples else None
    for i, port in enumerate(program._compiled.outputs):
        error = port.error and port.error.scaled(1, growth)
        if error and twice:
            noise = np.max(abs(np.subtract(*np.split(twice[i], 2))) / port.scale.factor)
            error = error._replace(bias=error.bias + _UNSEEN * growth * float(noise))
        yield port._replace(error=error)
