"""The bytes and the arithmetic of each launch, from the shape of an operation."""

from collections.abc import Sequence
from typing import NamedTuple

Job = tuple[int, int]  # the sources and targets of one base conversion

_ROW_PASS = 4.5  # butterflies for each word, with the twist
_ROW_TABLES = 0.375  # limbs, for each prime
_WARPS = 16  # that share a column tile's limbs
_ROW_TILES = 53.5  # that a block's shared memory holds
_FRAGMENT = 256  # products' worth of instructions in KLSS, for one position of four items


class Block(NamedTuple):
    """One launch. The first four count bytes."""

    operands: float = 0  # read, from earlier operations
    results: float = 0
    scratch: float = 0  # written or read, between the kernels of one operation
    constants: float = 0  # keys, plaintexts and tables, which a batch reads once
    butterflies: float = 0
    products: float = 0  # each with its addition
    terms: float = 0  # of base conversions
    additions: float = 0
    passes: float = 1  # that wait for one another, however little there is to do
    tensor_products: float = 0  # of words in a GEMM, each as 16 products of bytes
    gathers: float = 0  # the addresses and waits around one word of a hoisted baby step

    @property
    def traffic(self) -> float:
        return self.operands + self.results + self.scratch + self.constants

    @property
    def multiplies(self) -> float:
        """Modular ones, apart from those of base conversions."""
        return self.butterflies + self.products + self.tensor_products


class Blocks(NamedTuple):
    """Operations on ``items`` polynomials or ciphertexts at once. All counts are of limbs."""

    log_n: int
    items: int = 1

    def word_by_word(
        self, read: float, written: float, products: float = 0, constants: float = 0
    ) -> list[Block]:
        return [self.scaled(Block(read, written, 0, constants, 0, products, 0, written))]

    def transform(self, limbs: float, primes: int) -> list[Block]:
        butterflies = limbs * (_ROW_PASS + self._column_pass)
        return [self.scaled(Block(limbs, limbs, 0, primes * _ROW_TABLES, butterflies, passes=3))]

    def convert(self, jobs: Sequence[Job], parts: int = 1) -> list[Block]:
        targets = sum(count for _, count in jobs)
        limbs = parts * targets
        finish = Block(0, limbs, limbs, targets / len(jobs) * _ROW_TABLES, limbs * _ROW_PASS)
        return [*self._half_converted(jobs, parts), self.scaled(finish)]

    def divide(self, job: Job, parts: int = 2) -> list[Block]:
        limbs = parts * job[1]
        finish = Block(limbs, limbs, limbs, job[1] * _ROW_TABLES, limbs * _ROW_PASS, limbs)
        return [*self._half_converted([job], parts), self.scaled(finish)]

    def inner_product(self, limbs: int, digits: int, parts: int) -> list[Block]:
        key = limbs * digits * parts
        return self.word_by_word(limbs * digits, limbs * parts, key + 2 * limbs * parts, key)

    def switch_key(self, up: Sequence[Job], down: Job, parts: int = 4) -> list[Block]:
        """``parts`` is 4 for the product of two ciphertexts, and otherwise the operand's."""
        (removed, kept), limbs = down, sum(sources for sources, _ in up)
        dropped = removed - (sum(up[0]) - limbs)
        first = self._key_product(removed, dropped, len(up), parts)
        last = self._key_product(limbs - dropped, limbs - dropped, len(up), parts)
        return [
            *self._half_converted(up, 1, factors=1 + (parts == 4)),
            self._then_two_passes(first, removed),
            self._columns([down], 2),
            self._then_two_passes(last._replace(results=2 * kept), kept),
        ]

    def switch_key_klss(
        self, up: Sequence[Job], recovery: Sequence[Job], sums: int, parts: int
    ) -> list[Block]:
        """``sums`` is two for each key block, and ``parts`` is as in ``switch_key``."""
        limbs, width = sum(sources for sources, _ in up), up[0][1]
        kept = sum(targets for sources, targets in recovery if sources > width)
        dropped = max(limbs - kept, 0)  # less any primes that the rescale adds
        read = parts - (parts < 4)

        def unswitched(primes: int) -> Block:
            both = 2 * primes
            tables, products = primes * _ROW_TABLES, both + primes * (2 + read)
            return Block(primes * read, 0, both, tables, both * _ROW_PASS, products, passes=2)

        # The jobs follow one another, and the two in the middle may share their inverse passes.
        sources = 2 * (width * max(len(recovery) - 1, sums // 2) + dropped)
        columns = Block(
            scratch=sources + 2 * kept,
            butterflies=(sources + 2 * kept) * self._column_pass,
            products=2 * (sources + kept),
            terms=2 * sum((s + 1) * t for s, t in recovery),
            passes=sum(-(-width // _WARPS) + -(-t // _WARPS) for _, t in recovery),
        )
        return [
            *self._half_converted(up, 1, factors=1 + (parts == 4)),
            *self._product_rows(width, len(up), sums),
            *[self.scaled(unswitched(dropped))] * bool(dropped),
            self.scaled(columns),
            self.scaled(unswitched(kept)._replace(results=2 * kept)),
        ]

    def rotate_extended(self, up: Sequence[Job]) -> list[Block]:
        extended, limbs = sum(up[0]), sum(sources for sources, _ in up)
        product = self._key_product(extended, limbs, len(up), 1)
        finish = product._replace(operands=limbs + 3 * extended, results=2 * extended)
        return [*self._half_converted(up, 1), self.scaled(finish)]

    def rotated_sums(
        self, limbs: int, digits: int, keys: int, read: float, factors: int, words: float, sums: int
    ) -> list[Block]:
        """``factors`` plaintexts of ``words`` limbs in all, and ``read`` limbs besides digits."""
        key = 2 * limbs * digits * keys
        products = key + 2 * limbs * ((keys + 1) * (sums + 2) + 3 * sums)
        operands = read + limbs * digits * bool(keys)
        block = Block(
            operands, 2 * limbs * sums, limbs * digits * keys / 4, key + words, 0, products
        )
        gathers = 2 * limbs * keys * (1 + sums)
        return [self.scaled(block._replace(passes=1 + factors / sums / 2, gathers=gathers))]

    @property
    def _column_pass(self) -> float:
        return (self.log_n - 8) / 2

    def _half_converted(self, jobs: Sequence[Job], parts: int, factors: int = 1) -> list[Block]:
        primes = sum(sources for sources, _ in jobs)
        limbs = parts * primes
        rows = Block(factors * limbs, 0, limbs, primes * _ROW_TABLES, limbs * _ROW_PASS, limbs)
        return [self.scaled(rows), self._columns(jobs, parts)]

    def _columns(self, jobs: Sequence[Job], parts: int) -> Block:
        sources, targets = (parts * sum(counts) for counts in zip(*jobs, strict=True))
        return self.scaled(
            Block(
                scratch=sources + targets,
                butterflies=(sources + targets) * self._column_pass,
                products=2 * sources + targets,
                terms=parts * sum((s + 1) * t for s, t in jobs),
                passes=max(-(-s // _WARPS) + -(-t // _WARPS) for s, t in jobs),
            )
        )

    def _product_rows(self, limbs: int, digits: int, sums: int) -> list[Block]:
        """A key product between row passes: one launch if it fits, or else three."""
        key = limbs * digits * sums

        def rows(count: int, trips: int) -> Block:
            words = limbs * count
            return Block(0, 0, trips * words, limbs * _ROW_TABLES, words * _ROW_PASS)

        if 4 * max(digits, sums) + digits * sums / 8 <= _ROW_TILES:
            products = limbs * _FRAGMENT * -(-self.items // 4) / self.items
            block = rows(digits + sums, 1)._replace(products=products, passes=(digits + sums) / 2)
            return [self.scaled(block._replace(constants=key + 2 * block.constants))]
        product = self.inner_product(limbs, digits, sums)
        return [self.scaled(rows(digits, 2)), *product, self.scaled(rows(sums, 2))]

    @staticmethod
    def _key_product(limbs: int, owned: int, digits: int, parts: int) -> Block:
        raised = limbs * digits - owned
        return Block(
            operands=owned * parts,
            scratch=raised,
            constants=limbs * (2 * digits + _ROW_TABLES),
            butterflies=raised * _ROW_PASS,
            products=2 * limbs * (digits + 1) + 5 * owned * (parts == 4),
            passes=digits,
        )

    def _then_two_passes(self, block: Block, limbs: int) -> Block:
        return self.scaled(
            block._replace(
                scratch=block.scratch + 2 * limbs,
                butterflies=block.butterflies + 2 * limbs * _ROW_PASS,
                passes=block.passes + 2,
            )
        )

    def scaled(self, limbs: Block) -> Block:
        """From the limbs of one item."""
        words = self.items << self.log_n
        scales = *[4 * words] * 3, 4 << self.log_n, *[words] * 4, 1, words, words
        return Block(*(count * scale for count, scale in zip(limbs, scales, strict=True)))
