"""The modelled time of each step, found by running it on the trace back end."""

from collections.abc import Callable
from functools import cache

from ..circuits import Bootstrapper
from ..ckks import Context, jit
from ..ckks.dry_run import DryRun
from ..ckks.layout import Layout
from ..params import Parameters
from .packing import Action, Packing, Vector, for_each
from .schedule import Choice, cheapest


class Costs:
    def __init__(self, packing: Packing, params: Parameters) -> None:
        self._packing, self._dry_run = packing, DryRun(params)
        self._actions: dict[int, Action] = {}
        self._known: dict[object, float] = {}
        self._bootstrap = cache(self._one_bootstrap)

    def step(self, i: int, level: int) -> float:
        packing, dry_run, step = self._packing, self._dry_run, self._packing.program.steps[i]
        # Activations repeat, and only the places of their coefficients matter.
        form = (step.numbers != 0).tobytes() if step.kind == "polynomial" else i
        key = form, packing.ciphertexts(i), level
        if key not in self._known:
            if i not in self._actions:
                dry_run.declare(dict.fromkeys(packing.rotations(i), dry_run.params.depth))
                self._actions[i] = packing.action(dry_run, i)
            operands = [
                self._vector(packing.ciphertexts(j), packing.slots(j), level) for j in step.sources
            ]
            self._known[key] = self._seconds(self._actions[i], *operands)
        return self._known[key]

    def bootstrap(self, i: int, slots: int) -> float:
        return self._bootstrap(slots) * self._packing.ciphertexts(i)

    def best_choice(self) -> Choice:
        program = self._packing.program
        slots = max(map(self._packing.slots, range(1, len(program.steps))))
        return cheapest(
            program, self._dry_run.params.depth, self.step, lambda i: self.bootstrap(i, slots)
        )

    def _one_bootstrap(self, slots: int) -> float:
        boot = Bootstrapper(Context._of(self._dry_run), slots=slots)
        self._dry_run.declare(boot.rotation_steps)
        return self._seconds(lambda x: for_each(boot, x), self._vector(1, slots, 0))

    def _vector(self, count: int, slots: int, level: int) -> Vector:
        return [self._dry_run.ciphertext(level, Layout(1, slots, False)) for _ in range(count)]

    def _seconds(self, action: Callable[..., Vector], *operands: Vector) -> float:
        return self._dry_run.seconds(lambda: jit(action)(*operands))
