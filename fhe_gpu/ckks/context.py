"""The entry point: tables and public keys on one device."""

import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Protocol, runtime_checkable

from ..backend import Array, Engines
from ..backend.base import fresh_seed
from ..backend.graph import unrecorded
from ..checks import flag, integer, one_of
from ..errors import FHEError, KeyMismatchError
from ..files import File
from ..params import Parameters
from ..params.access import checked_level, top_level
from ..rlwe import KeyMaker
from ..rlwe.keys import ROTATION, required_levels
from ..rlwe.masters import DerivedSteps, MasterKeys, MasterPlan
from ..rns import KlssShape
from .ciphertext import Ciphertext
from .evaluator import Evaluator, Options
from .plaintext import Plaintext, as_plaintext
from .secret import SecretKey
from .stored_keys import save_keys


@runtime_checkable
class Circuit(Protocol):
    """Anything that declares the keys it needs.

    A mapping also gives the highest level at which each step is taken, for smaller keys.
    """

    @property
    def rotation_steps(self) -> Iterable[int]: ...


class Context:
    """Tables and public keys for one set of parameters. It never holds the secret.

    Args:
        device: ``"cpu"``, ``"cuda"`` or ``"cuda:1"``. ``"auto"`` takes a GPU if there is one, and
            warns if it sees one that it cannot use.
        ntt: ``"butterfly"``, ``"int8"``, ``"fp64"`` or ``"fused"``.
        bconv: ``"cuda"``, ``"int8"`` or ``"fp64"``.
        inner_product: ``"cuda"`` or ``"fp64"``.
        gemm: ``"cuda"``, ``"int8"`` or ``"fp64"``, for products with plain matrices.
        keyswitch: ``"hybrid"`` or ``"klss"``.
        klss_block: the primes in each block of a KLSS key.
        key_memory: the most bytes of keys to hold on the GPU. The rest stay in host memory, and
            are read from there each time that they are used.
        progress: show a bar while keys or tables take more than a few seconds.
        scheduler: let graphs batch, slice, reorder and overlap their work. The words are the same.
        alarms: let results tell the key's owner when a value left its interval. That shows the
            owner something of the values in between, so a server may turn it off.

    All engines give the same words, and ``"auto"`` takes the fastest. ``ntt``, ``bconv``,
    ``inner_product`` and ``gemm`` choose between GPU kernels, so they change nothing on the CPU.

    Raises:
        DeviceError: the named device cannot be used; the message says what is missing.
        ParameterError: KLSS cannot serve these parameters.
    """

    def __init__(
        self,
        params: Parameters,
        device: str = "auto",
        *,
        ntt: str = "auto",
        bconv: str = "auto",
        inner_product: str = "auto",
        gemm: str = "auto",
        keyswitch: str = "auto",
        klss_block: int | None = None,
        key_memory: int | None = None,
        progress: bool = True,
        scheduler: bool = True,
        alarms: bool = True,
    ) -> None:
        if not isinstance(params, Parameters):
            raise TypeError(
                "params must be Parameters, such as fhe.Parameters(depth=4), "
                f"not {type(params).__name__}"
            )
        engines, progress = Engines(ntt, bconv, inner_product, gemm), flag("progress", progress)
        one_of("keyswitch", keyswitch, ("auto", "hybrid", "klss"))
        if klss_block is not None:
            klss_block = integer("klss_block", klss_block)
            if keyswitch != "klss":
                raise ValueError('klss_block needs keyswitch="klss"')
        if key_memory is not None:
            key_memory = integer("key_memory", key_memory)
            if key_memory < 0 or keyswitch == "klss":
                raise ValueError('key_memory must be 0 or more bytes, and needs keyswitch="hybrid"')
        klss = KlssShape.of(params, klss_block) if keyswitch == "klss" else None
        if keyswitch == "auto" and key_memory is None:
            klss = KlssShape.if_faster(params)
        flags = flag("scheduler", scheduler), flag("alarms", alarms)
        options = Options(device, engines, klss, key_memory, progress, *flags)
        self._hold(Evaluator.open(params, options))

    @classmethod
    def _of(cls, evaluator: Evaluator) -> "Context":
        self = object.__new__(cls)
        self._hold(evaluator)
        return self

    def _hold(self, evaluator: Evaluator) -> None:
        self._evaluator, self._kept = evaluator, kept_with(evaluator)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_kept"}

    def __setstate__(self, state: dict[str, Evaluator]) -> None:
        vars(self).update(state)
        self._hold(self._evaluator)

    @property
    def params(self) -> Parameters:
        return self._evaluator.params

    @property
    def slots(self) -> int:
        """The most values that one ciphertext holds."""
        return self.params.slots

    @property
    def device(self) -> str:
        """``"cpu"``, or ``"cuda:"`` and an index."""
        return self._evaluator.backend.name

    def keygen(self, *circuits: Circuit, rotations: Iterable[int] | None = None) -> SecretKey:
        """Make a secret, which is returned and not kept, and its public keys.

        Those are the keys to encrypt, multiply and conjugate, and to rotate by ``rotations`` and
        by the circuits' ``rotation_steps``. Given neither, it makes the keys for plus and minus
        every power of two, from which any step and any circuit is composed.

        Raises:
            FHEError: the context already has keys.
        """
        if rotations is None and not circuits:
            powers = [sign << i for i in range(self.params.log_n - 1) for sign in (1, -1)]
            rotations = dict.fromkeys(powers, len(self.params.levels) - 1)
        steps, plans = self._declared(circuits, () if rotations is None else rotations)
        evaluator = self._evaluator
        with evaluator.key_set.changing, unrecorded():
            if evaluator.identity is not None:
                raise FHEError(
                    "this context already has keys. For more keys, call ctx.add_keys(secret, ...); "
                    "for another secret, make another Context."
                )
            identity = fresh_seed()[:16].hex()
            with evaluator.backend:
                coefficients = evaluator.ring.ternary(1)
            self._add(coefficients, required_levels(self.params) | steps, plans)
            evaluator.join(identity)
        return SecretKey(evaluator, coefficients)

    def add_keys(
        self, secret: SecretKey, *circuits: Circuit, rotations: Iterable[int] = ()
    ) -> None:
        """Make the rotation keys that are still missing for these circuits and steps.

        Raises:
            KeyMismatchError: ``secret`` is not the one that this context's ``keygen`` returned.
        """
        evaluator = self._evaluator
        if not isinstance(secret, SecretKey):
            raise TypeError(f"secret must be what keygen returned, not {type(secret).__name__}")
        if not evaluator.has_key_set(secret._evaluator.params, secret._evaluator.identity):
            raise KeyMismatchError(
                "the secret belongs to another key set. Pass the one that this context's keygen "
                "returned."
            )
        steps, plans = self._declared(circuits, rotations)
        with evaluator.backend, unrecorded():
            coefficients = evaluator.backend.keep(secret._on_host())
        self._add(coefficients, steps, plans)

    def _add(self, secret: Array, levels: dict[str, int], plans: set[MasterPlan]) -> None:
        key_set, progress = self._evaluator.key_set, self._evaluator.progress
        missing = plans - {known.plan for known in key_set.masters}
        masters = [
            MasterKeys.make(key_set.ring, self.params, plan, secret, progress)
            for plan in sorted(missing)
        ]
        with self._evaluator.backend, unrecorded():
            maker = KeyMaker(key_set.ring, self.params, secret)
        key_set.add(levels, maker.make, progress)
        for each in masters:
            key_set.add_masters(each, progress)

    def save(self, file: File) -> None:
        """Write the parameters and public keys to a path or binary file object, for ``fhe.load``.

        A path keeps its old contents until the new ones are whole.
        """
        save_keys(file, self._evaluator.key_set, self._evaluator.progress)

    def encode(
        self, values: object, *, slots: int | None = None, level: int | None = None
    ) -> Plaintext:
        """Encode values once, as ``encrypt`` would, for use with many ciphertexts.

        The plaintext serves every level; ``level`` prepares it for one now and not on first use.
        """
        level = None if level is None else checked_level(self.params, level)
        plaintext = as_plaintext(self._evaluator.device_ring, values, slots)
        if level is not None:
            plaintext._message(level)
        return plaintext

    def encrypt(
        self, values: object, *, slots: int | None = None, level: int | None = None
    ) -> Ciphertext:
        """Encrypt a vector of shape (n,), or a batch of shape (batch, n), under the public key.

        Args:
            values: real or complex numbers in a list, a NumPy or CuPy array, a PyTorch tensor or a
                plaintext. n is at most ``ctx.slots``.
            slots: a power of two; each vector is padded with zeros to this length, and keeps it.
            level: the multiplications that it can take; by default, the parameters' depth.

        Raises:
            MissingKeyError: ``keygen`` has not been called.
            ValueError: a value is not finite or is beyond ``params.max_value(level)``.
        """
        evaluator = self._evaluator
        level = self.params.depth if level is None else checked_level(self.params, level)
        plaintext = as_plaintext(evaluator.device_ring, values, slots)
        words = evaluator.encrypt(level, plaintext._message(level))
        return Ciphertext(evaluator, words, level, plaintext._layout)

    def free_cache(self) -> None:
        """Give the GPU memory that is cached for reuse back to the driver, CuPy's included.

        Keys, ciphertexts and graphs stay. It waits for the GPU, and does nothing on the CPU.
        """
        self._evaluator.backend.free_cache()

    def _declared(
        self, circuits: Iterable[Circuit], rotations: Iterable[int]
    ) -> tuple[dict[str, int], set[MasterPlan]]:
        """The names of rotation keys, with their levels, and the master keys that give the rest."""
        if not isinstance(rotations, Iterable):
            raise TypeError(
                f"rotations must be a list of steps, such as [1, -1], not {rotations!r}"
            )
        declared = [rotations]
        for circuit in circuits:
            if not isinstance(circuit, Circuit):
                raise TypeError(
                    f"a circuit must have rotation_steps, and {type(circuit).__name__} does not. "
                    "Pass plain steps as rotations=[...]."
                )
            declared.append(circuit.rotation_steps)
        levels: dict[str, int] = {}
        plans: set[MasterPlan] = set()
        for steps in declared:
            # Master keys fit their own parameters only. With others, every key is made directly.
            if isinstance(steps, DerivedSteps) and steps.params == self.params:
                plans.add(steps.plan)
                steps = steps.direct
            for step in steps:
                level = (
                    integer("a level", steps[step])
                    if isinstance(steps, Mapping)
                    else top_level(self.params)
                )
                if not 0 <= level < len(self.params.levels):
                    raise ValueError(
                        f"a key is declared for level {level}, which these parameters lack. "
                        "Make the circuit for this context."
                    )
                if step := integer("a rotation step", step) % self.slots:
                    name = f"{ROTATION}{step}"
                    levels[name] = max(level, levels.get(name, 0))
        return levels, plans

    def __repr__(self) -> str:
        return f"Context({self.params!r}, device={self.device!r})"


_kept = weakref.WeakValueDictionary[int, set[object]]()
_kept_lock = threading.Lock()


def kept_with(evaluator: Evaluator) -> set[object]:
    """What is added lives as long as any ``Context`` of this evaluator.

    It is for caches that refer to the evaluator. Held by the evaluator itself, they would form a
    cycle, and the device's memory would wait for the garbage collector.
    """
    with _kept_lock:
        return _kept.setdefault(id(evaluator), set())
