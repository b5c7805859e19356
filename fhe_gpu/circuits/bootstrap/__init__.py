"""Bootstrapping: fresh levels for a ciphertext that has used its own."""

import math
import numbers
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from ...backend import Array
from ...checks import between, flag, integer
from ...ckks import Ciphertext, Context, jit
from ...ckks.access import evaluator_of, layout_of, owner_of, words_of
from ...ckks.evaluator import Evaluator
from ...ckks.pickling import reduced
from ...errors import DepthError, ParameterError
from ...params.access import key_primes
from ...params.bootstrapping import WRAPS
from ..operands import needing_keys_of, ring_ciphertext
from .chain import LEAST_BITS, MOST_BITS, highest_level
from .eval_mod import chance_beyond
from .stages import bootstrap, join, require_keys, separate
from .tables import BootstrapTables, shared_tables
from .variant import Variant

_MOST_AT_ONCE = 8
_SCRATCH_POLYNOMIALS = 40  # of the largest size, for one bootstrap
_ERROR_GAIN = 2**17  # takes the first pass's error to just within the bound
_TWO_PASS_SCALE_BITS = 50
_DIVISOR_BITS_OF_A_LEVEL = 16


class _Form(NamedTuple):
    tables: BootstrapTables
    refresh: Callable[[Ciphertext], Ciphertext]


class Bootstrapper:
    """``boot(x)`` has the values of ``x``, to about 20 bits of the bound, at ``boot.level``.

    It is a circuit: pass it to ``ctx.keygen`` or ``ctx.add_keys``. Real ciphertexts take less time
    than complex ones, and in a batch two of them share one bootstrap. It takes the ciphertexts of
    any context with the same parameters, device and engines. Bootstrappers of such contexts share
    their tables, if their options are the same.

    Args:
        slots: the most slots that its inputs have, a power of two. By default, all.
        bits: the correct bits that it must keep, from 8 to 20. Fewer take less time.
        level: of its results. By default the highest; lower ones take less time. Neither this nor
            ``bits`` changes the keys that it needs.
        zero_mean: the papers' setting. Slightly more precise on zero-mean data that fills the
            slots, and far worse on any other.
        slim: run SlotToCoeff first. That is faster, but inputs and results sit three levels higher.
        minimal_keys: declare under a third of the keys, and take longer.
        passes: 2 bootstraps the error as well, for 30 bits or more. Needs ``scale_bits=50``.

    Raises:
        ParameterError: the context's parameters cannot do this.
    """

    def __init__(
        self,
        ctx: Context,
        *,
        slots: int | None = None,
        bits: int | None = None,
        level: int | None = None,
        zero_mean: bool = False,
        slim: bool = False,
        minimal_keys: bool = False,
        passes: int = 1,
    ) -> None:
        params = evaluator_of(ctx).params
        slots = params.slots if slots is None else integer("slots", slots)
        passes = integer("passes", passes)
        if not params.bootstrap:
            raise ParameterError(
                "these parameters cannot bootstrap. Use Parameters(depth, bootstrap=True)."
            )
        if not 0 < slots <= params.slots or slots & (slots - 1):
            raise ValueError(f"slots must be a power of two up to {params.slots}, not {slots}")
        if passes not in (1, 2):
            raise ValueError(f"passes must be 1 or 2, not {passes}")
        if passes == 2 and params.scale_bits < _TWO_PASS_SCALE_BITS:
            raise ParameterError(
                f"a {params.scale_bits}-bit scale cannot hold what a second pass gains. "
                f"Use Parameters(scale_bits={_TWO_PASS_SCALE_BITS}) or more."
            )
        if passes == 2 and (bits, level) != (None, None):
            raise ValueError("passes=2 takes the whole chain of levels. Leave out bits and level.")
        flags = flag("slim", slim), flag("zero_mean", zero_mean), flag("minimal_keys", minimal_keys)
        if bits is not None:
            bits = between("bits", bits, LEAST_BITS, MOST_BITS)
        if level is not None:
            level = between("level", level, 1, highest_level(params, slim))
        variant = Variant.fastest(params, passes, slots, flags, level, bits)
        self._set_up(evaluator_of(ctx), passes, slots, None, variant[1:])

    def _set_up(
        self,
        evaluator: Evaluator,
        passes: int,
        slots: int,
        seed: bytes | None,
        options: tuple[Any, ...],
    ) -> None:
        self._evaluator, self._passes, self._slots = evaluator, passes, slots
        self._variant = Variant(slots, *options)
        self._form = self._form_of(self._variant, seed)
        self._forms, self._path = {self._variant: self._form}, self._form.tables.path
        scratch_bytes = (
            _SCRATCH_POLYNOMIALS * len(key_primes(evaluator.params)) * 4 * evaluator.ring.n
        )
        self._at_once = min(max(evaluator.backend.scratch_bytes // scratch_bytes, 1), _MOST_AT_ONCE)

    def _form_of(self, variant: Variant, seed: bytes | None) -> _Form:
        evaluator = self._evaluator
        tables = shared_tables(evaluator.device_ring, variant, seed, evaluator.progress)
        return _Form(tables, jit(partial(_refresh, tables, self._passes)))

    def _form_for(self, evaluator: Evaluator) -> _Form:
        params, keys = evaluator.params, evaluator.keys
        variant = (
            self._variant.for_keys(params, keys.has_own)
            or self._variant.for_keys(params, partial(keys.can_compose, slots=params.slots))
            or self._variant
        )
        if variant not in self._forms:
            self._forms[variant] = self._form_of(variant, self._form.tables.seed)
        return self._forms[variant]

    @property
    def slots(self) -> int:
        return self._slots

    @property
    def level(self) -> int:
        """Of its results."""
        return self._path.end

    @property
    def failure_probability(self) -> float:
        """A bound on the chance that a bootstrap leaves EvalMod's range and gives wrong values."""
        return self._passes * 2 * self._slots * chance_beyond(WRAPS)

    @property
    def rotation_steps(self) -> dict[int, int]:
        """The keys that it needs: each step, with its level."""
        return self._variant.rotation_steps(self._evaluator.params)

    def min_level(self, bound: float = 1.0) -> int:
        """The lowest level of an input. A bound above 1 takes a level to divide by."""
        excess = math.log2(self._divisor(bound)) - _DIVISOR_BITS_OF_A_LEVEL
        return (
            self._path.start
            + (bound > 1)
            + max(math.ceil(excess / self._evaluator.params.scale_bits), 0)
        )

    def __call__(self, x: Ciphertext, bound: float = 1.0) -> Ciphertext:
        """Refresh values whose real and imaginary parts are at most ``bound`` in magnitude.

        Values beyond it lose three bits of precision for each doubling, and nothing can tell.

        Raises:
            DepthError: ``x`` is below ``min_level(bound)``.
            MissingKeyError: the context lacks this circuit's keys.
            ValueError: ``x`` has more slots than this bootstrapper.
        """
        path, divisor = self._path, self._divisor(bound)
        x = ring_ciphertext(self._evaluator, x, "the bootstrapper")
        evaluator = owner_of(x)
        if x.slots > self._slots:
            raise ValueError(
                f"the ciphertext has {x.slots} slots, but the bootstrapper takes {self._slots}. "
                f"Use Bootstrapper(ctx, slots={x.slots})."
            )
        if x.level < (needed := self.min_level(bound)):
            raise DepthError(
                f"bootstrapping with bound={bound:g} needs level {needed}, but the ciphertext has "
                f"{x.level}. Bootstrap earlier."
            )
        with needing_keys_of("bootstrapper"):
            tables, refresh = self._form_for(evaluator)
            require_keys(evaluator, tables)
        words = evaluator.lower(x.level, path.start, words_of(x), divisor)
        primes, items = evaluator.params.levels[path.end], words.shape[1]
        with evaluator.backend:
            out = evaluator.backend.words(len(primes), items, 2)
        for chunk in self._chunks(items, layout_of(x).is_complex):
            layout = layout_of(x)._replace(batch=chunk.stop - chunk.start, length=self._slots)
            fresh = refresh(Ciphertext(evaluator, words[:, chunk], path.start, layout))
            with evaluator.backend:
                evaluator.ring.combine(primes, [(words_of(fresh), (divisor, 0))], out=out[:, chunk])
        return Ciphertext(evaluator, out, path.end, layout_of(x))

    def _chunks(self, items: int, is_complex: bool) -> Iterator[slice]:
        """Real vectors go in pairs, and an odd one last."""
        end, step = (items, self._at_once) if is_complex else (items - items % 2, 2 * self._at_once)
        yield from (slice(first, min(first + step, end)) for first in range(0, end, step))
        if end < items:
            yield slice(end, items)

    def _divisor(self, bound: float) -> int:
        """At least ``bound``, with four significant bits, so that few plans serve all bounds."""
        if isinstance(bound, bool) or not isinstance(bound, numbers.Real):
            raise TypeError(f"bound must be a number, not {type(bound).__name__}")
        limit = self._evaluator.params.max_value(self.level)
        if not 0 < bound <= limit:
            raise ValueError(f"bound must be above 0 and at most {limit:.6g}, not {bound}")
        unit = 1 << max(math.ceil(bound).bit_length() - 4, 0)
        return math.ceil(bound / unit) * unit

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._passes, self._slots, self._form.tables.seed, self._variant[1:]
        return reduced(self, _rebuild, self._evaluator, *state)

    def __repr__(self) -> str:
        return (
            f"Bootstrapper(slots={self._slots}, levels={self.min_level()} to {self.level}, "
            f"keys={len(self.rotation_steps)}, "
            f"failure_probability=2^{math.log2(self.failure_probability):.1f})"
        )


def _rebuild(*arguments: Any) -> Bootstrapper:
    boot = object.__new__(Bootstrapper)
    boot._set_up(*arguments)
    return boot


def _refresh(tables: BootstrapTables, passes: int, x: Ciphertext) -> Ciphertext:
    """Real vectors go in pairs, as a + ib. A second pass bootstraps the error of the first."""
    evaluator, words, is_real = owner_of(x), words_of(x), not layout_of(x).is_complex
    path, paired = tables.path, is_real and words.shape[1] > 1
    real = is_real and not paired and tables.has_real_form
    divisor = 2 if is_real and not real else 1  # separating the parts doubles them
    with evaluator.backend:
        words = join(evaluator, path.start, words) if paired else words
        fresh: Array = bootstrap(evaluator, tables, words, real, 1 / divisor)
        if passes == 2:
            found = evaluator.lower(path.end, path.start, fresh)
            terms = [(words, (_ERROR_GAIN, 0)), (found, (-_ERROR_GAIN * divisor, 0))]
            error = evaluator.ring.combine(evaluator.params.levels[path.start], terms)
            fresh = evaluator.add(
                path.end,
                fresh,
                bootstrap(evaluator, tables, error, real, 1 / (divisor * _ERROR_GAIN)),
            )
        if divisor == 2:
            fresh = separate(evaluator, path.end, fresh, real_only=not paired)
    return Ciphertext(evaluator, fresh, path.end, layout_of(x))
