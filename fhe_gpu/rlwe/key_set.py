"""One secret's public keys on a device, and the identity that its ciphertexts share."""

import threading
from collections.abc import Callable, Iterable, Mapping

from ..backend import Array
from ..backend.graph import unrecorded
from ..errors import MissingKeyError
from ..params import Parameters, Primes
from ..progress import Progress, silent
from ..rns import Ring, SwitchKey
from .derivation import DerivedKeys
from .keys import KeyShape, PublicKeys
from .masters import MasterKeys

# A key's level, its seed and its first halves, by its name.
PackedKeys = dict[str, tuple[int, bytes, Array]]


class KeySet:
    """It starts with no identity and no keys, and never holds the secret.

    Args:
        key_memory: the most bytes of keys to hold on a GPU.
    """

    def __init__(self, ring: Ring, params: Parameters, key_memory: int | None = None) -> None:
        self.ring, self.params = ring, params
        self.identity: str | None = None
        self.changing = threading.RLock()
        self._public: PublicKeys | None = None
        self._derived: list[DerivedKeys] = []
        self.allocate = ring.backend.key_allocator(key_memory)

    @property
    def named(self) -> Mapping[str, SwitchKey]:
        """The keys that it has now, if any."""
        return self._public.named if self._public else {}

    @property
    def masters(self) -> list[MasterKeys]:
        """From which it derives further rotation keys, when it first rotates."""
        return [derived.masters for derived in self._derived]

    @property
    def public(self) -> PublicKeys:
        if self._public is None and self.identity:
            raise MissingKeyError(
                "this was loaded without its public keys. Use fhe.load(file, context=ctx)."
            )
        if self._public is None:
            raise MissingKeyError("this context has no keys yet. Call ctx.keygen() first.")
        return self._public

    def add(
        self,
        levels: Mapping[str, int],
        make: Callable[[str, int], tuple[Array, bytes]],
        progress: Progress = silent,
    ) -> None:
        """Those keys that are missing or too short. If it fails, none is added.

        ``make(name, level)`` gives a key's words and the seed of their uniform halves.
        """
        with self.changing, unrecorded():
            named = dict(self.named)
            missing = [
                (name, level)
                for name, level in levels.items()
                if name not in named or named[name].level < level
            ]
            # The largest come first, so that their scratch space serves the rest.
            for name, level in progress("keys", sorted(missing, key=lambda pair: -pair[1])):
                with self.ring.backend:
                    named[name] = self.kept(name, level, *make(name, level))
            if missing:
                self._public = PublicKeys(named, self._derived)

    def add_masters(self, masters: MasterKeys, progress: Progress = silent) -> None:
        """Unless it has some of the same plan. It must have its other keys."""
        with self.changing:
            if all(known.plan != masters.plan for known in self.masters):
                derived = DerivedKeys(self.ring, self.params, masters, self.allocate, progress)
                self._derived = [*self._derived, derived]
                self._public = PublicKeys(self.public.named, self._derived)

    def restore(
        self,
        levels: Mapping[str, int],
        read_seed: Callable[[], bytes],
        read_halves: Callable[[Primes, Array], None],
        progress: Progress = silent,
    ) -> None:
        """Fills an empty set. For each key in turn, it reads the seed and then the first halves."""
        named = {}
        for name, level in progress("loading keys", levels.items()):
            seed = read_seed()
            primes, words = self._seeded(name, level, seed)
            read_halves(primes, words[:, :, :1])
            with self.ring.backend:
                named[name] = self.kept(name, level, words, seed)
        self._public = PublicKeys(named) if named else None

    def packed(self, names: Iterable[str]) -> PackedKeys:
        """On the host, with seeds in place of the uniform halves."""

        def pack(name: str, key: SwitchKey) -> tuple[int, bytes, Array]:
            primes = KeyShape.of(self.params, name, key.level).primes
            return key.level, key.seed, self.ring.fetch(primes, key.words[:, :, :1])

        return {name: pack(name, self.named[name]) for name in names}

    def unpack(self, packed: PackedKeys, progress: Progress = silent) -> None:
        def make(name: str, level: int) -> tuple[Array, bytes]:
            _, seed, halves = packed[name]
            _, words = self._seeded(name, level, seed)
            words[:, :, :1] = self.ring.backend.xp.asarray(halves)
            return words, seed

        self.add({name: level for name, (level, _, _) in packed.items()}, make, progress)

    def _seeded(self, name: str, level: int, seed: bytes) -> tuple[Primes, Array]:
        shape = KeyShape.of(self.params, name, level)
        with self.ring.backend:
            return shape.primes, self.ring.seeded(shape.primes, shape.digits, seed)

    def kept(self, name: str, level: int, words: Array, seed: bytes) -> SwitchKey:
        """A copy of the words in this set's own memory."""
        shape = KeyShape.of(self.params, name, level)
        kept = self.ring.copy(shape.primes, words, self.allocate(len(shape.primes), shape.digits))
        return SwitchKey(kept, level, shape.galois_inverse, seed)
