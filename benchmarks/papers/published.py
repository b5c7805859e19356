"""Each paper's figures for its own system, and the job that measures ours at that shape."""

from collections.abc import Iterator
from typing import NamedTuple

import fhe_gpu as fhe

from .. import shapes
from . import jobs
from .jobs import Job

_SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1, "min": 60}
RATE = "thousand a second"

_Entry = tuple[str, str, str, float, int, Job, str]


class Figure(NamedTuple):
    paper: str
    card: str
    table: str
    what: str
    unit: str
    published: float
    log_qp: int  # the paper's, or 0 if it gives none
    job: Job
    quantity: str

    def in_its_unit(self, seconds: float) -> float:
        return 1e-3 / seconds if self.unit == RATE else seconds / _SECONDS[self.unit]


def figures() -> Iterator[Figure]:
    for paper, card, entries in [
        ("WarpDrive", "A100", _warpdrive()),
        ("Cheddar", "H100 PCIe", _cheddar_workloads()),
        ("Cheddar", "RTX 4090", _cheddar_operations()),
        ("TensorFHE", "A100", _tensorfhe()),
        ("Neo", "A100", _neo()),
        ("GME", "extended MI100, simulated", _gme()),
    ]:
        yield from (Figure(paper, card, *entry) for entry in entries)


def _small_sets(table: str, quantity: str, published: list[float]) -> Iterator[_Entry]:
    """WarpDrive's sets, whose first three are also TensorFHE's."""
    for name, figure in zip("ABCDE", published, strict=False):
        params, what = (
            shapes.warpdrive(name),
            {"forward": "NTT", "inverse": "inverse NTT"}.get(quantity),
        )
        job = (
            Job(jobs.ntt, params)
            if what
            else Job(jobs.throughput, params, (shapes.WARPDRIVE_BATCH[name],))
        )
        yield (
            table,
            f"{what or quantity}, set {name}",
            RATE,
            figure,
            _WARPDRIVE_BITS[name],
            job,
            quantity,
        )


def _operations(
    table: str, shape: str, bits: int, job: Job, published: dict[str, float]
) -> Iterator[_Entry]:
    for name, figure in published.items():
        yield table, f"{name}, {shape}", "µs", round(figure, 1), bits, job, name


def _network(params: fhe.Parameters, name: str, *batches: int) -> Job:
    return Job(jobs.network, params, (name, batches))


_WARPDRIVE_BITS = {"A": 108, "B": 217, "C": 437, "D": 704, "E": 974}
_FOUR = ("multiply", "rotate", "rescale", "add")


def _warpdrive() -> Iterator[_Entry]:
    yield from _small_sets("VII", "forward", [12181, 4675, 2088, 1009, 468])
    yield from _small_sets("VII", "inverse", [12097, 4643, 2073, 1009, 465])
    for name, *times in [
        ("C", 277, 273, 45, 5.2),
        ("D", 1089, 1095, 100, 11),
        ("E", 4284, 4341, 241, 61),
    ]:
        job = Job(jobs.operations, shapes.warpdrive(name), (1,))
        yield from _operations(
            "VIII", f"set {name}", _WARPDRIVE_BITS[name], job, dict(zip(_FOUR, times, strict=True))
        )
    yield from _small_sets("XII", "multiply", [304.9, 47.7, 5.2])
    boot, work = shapes.bootstrapping(1344, 3), shapes.bootstrapping(1456, 4)
    resnet = _network(work, "ResNet-20", 1, 16)
    for batch, boot_ms, resnet_s in [(1, 121, 5.88), (16, 97, 4.77)]:
        yield (
            "XIV",
            f"bootstrap, batch {batch}",
            "ms",
            boot_ms,
            1344,
            Job(jobs.bootstrap, boot, (batch,)),
            "time",
        )
        yield "XIV", f"ResNet-20, batch {batch}", "s", resnet_s, 1456, resnet, f"batch {batch}"
    yield "XIV", "HELR iteration", "ms", 113, 1456, Job(jobs.training, work), "time"
    yield "XIV", "HELR iteration, its batch of 16", "ms", 78, 1456, Job(jobs.training, work), "time"
    yield (
        "XV",
        "AES, 512 KiB",
        "min",
        3.5,
        1532,
        Job(jobs.transciphering, shapes.bootstrapping(1532, 5)),
        "time",
    )


def _cheddar_workloads() -> Iterator[_Entry]:
    """Its scale of 48 bits is matched by our 50."""
    for theirs, ours, depth, boot_ms, helr_ms, resnet_s, sort_s in [
        (48, 50, 10, None, 44.3, 1.20, 14.83),
        (40, 40, 13, 31.2, 40.7, 1.05, 10.20),
        (35, 35, 15, 28.7, 39.3, 0.82, 9.51),
        (30, 30, 17, None, 34.4, 0.68, 8.49),
    ]:
        params, scale = fhe.Parameters(depth, scale_bits=ours, bootstrap=True), f"scale 2^{theirs}"
        table = "5, 6" if boot_ms else "6"
        if boot_ms:
            yield (
                "5",
                f"bootstrap, {scale}",
                "ms",
                boot_ms,
                0,
                Job(jobs.bootstrap, params, (1,)),
                "time",
            )
        yield (
            table,
            f"HELR iteration, {scale}",
            "ms",
            helr_ms,
            0,
            Job(jobs.training, params),
            "time",
        )
        yield (
            table,
            f"ResNet-20, {scale}",
            "s",
            resnet_s,
            0,
            _network(params, "ResNet-20", 1),
            "batch 1",
        )
        yield "6", f"sort 2^14, {scale}", "s", sort_s, 0, Job(jobs.sorting, params), "time"


def _cheddar_operations() -> Iterator[_Entry]:
    params = shapes.uniform(16, 48, 28, 12, 29)
    for limbs, *times in [(48, 533, 476, 68, 48), (24, 222, 191, 47, 11)]:
        job = Job(jobs.operations, params, (1, limbs - 1))
        yield from _operations("7", f"{limbs} limbs", 0, job, dict(zip(_FOUR, times, strict=True)))


def _tensorfhe() -> Iterator[_Entry]:
    """Its times are for whole batches, and are divided here."""
    job = Job(jobs.operations, shapes.uniform(16, 45, 27.9, 2, 25), (128,))
    times = dict(zip([*_FOUR, "multiply by a plaintext"], [851, 852, 7.7, 6, 7.7], strict=True))
    yield from _operations(
        "VI", "batch 128", 1306, job, {name: 1000 * ms / 128 for name, ms in times.items()}
    )
    boot = fhe.Parameters(3, bootstrap=True, dnum=5, log_n=16)  # 34 limbs
    yield (
        "VII",
        "bootstrap, batch 128",
        "ms",
        round(32058 / 128, 1),
        0,
        Job(jobs.bootstrap, boot, (128,)),
        "time",
    )
    yield from _small_sets("VIII", "forward", [910.1, 450.0, 209.3])
    yield from _small_sets("VIII", "inverse", [913.3, 449.1, 209.2])
    yield from _small_sets("VIII", "multiply", [88.05, 27.56, 3.825])
    # Its moduli for these three are too small for a bootstrap that keeps 20 bits.
    work = shapes.bootstrapping(1456, 4)
    yield (
        "X",
        "ResNet-20, its batch of 64",
        "s",
        round(316.1 / 64, 2),
        840,
        _network(work, "ResNet-20", 1, 16),
        "batch 16",
    )
    yield "X", "HELR iteration", "ms", round(14100 / 14), 1092, Job(jobs.training, work), "time"
    yield (
        "X",
        "LSTM, its batch of 32",
        "s",
        round(123.1 / 32, 2),
        728,
        _network(work, "LSTM", 16),
        "batch 16",
    )
    packed = Job(jobs.bootstrap, shapes.bootstrapping(1624, 4), (32,))
    yield "X", "bootstrap, batch 32", "ms", round(13500 / 32, 1), 1624, packed, "time"


def _neo() -> Iterator[_Entry]:
    """Set C, and for its kernels set B."""
    work = shapes.bootstrapping(1440, 9)
    yield "5", "bootstrap, batch 128", "ms", 240, 1440, Job(jobs.bootstrap, work, (128,)), "time"
    yield "5", "HELR iteration", "ms", 220, 1440, Job(jobs.training, work), "time"
    for name, seconds in [("ResNet-20", 12.03), ("ResNet-32", 19.68), ("ResNet-56", 34.98)]:
        yield "5", name, "s", seconds, 1440, _network(work, name, 1), "batch 1"
    names = *_FOUR, "multiply by a plaintext", "add a plaintext"
    times = dict(zip(names, [3472.5, 3422.1, 114.3, 46.1, 81.7, 46.4], strict=True))
    yield from _operations(
        "6", "batch 128", 1440, Job(jobs.operations, shapes.neo(9), (128,)), times
    )
    job = Job(jobs.kernels, shapes.neo(3), (32, 36))
    for name, rate in [("base conversion", 854.7), ("key product", 1618), ("transform", 95.3)]:
        yield "7", f"{name}, 36-bit limbs", RATE, rate, 1728, job, name


def _gme() -> Iterator[_Entry]:
    job = Job(jobs.operations, shapes.neo(3), (1,))
    times = {name: extended for name, (_, extended) in GME_BLOCKS.items()}
    yield from _operations("7", "1,296 bits", 1728, job, times)
    work = shapes.bootstrapping(1728, 3)
    boot = Job(jobs.bootstrap, work, (1,))
    yield (
        "8",
        "multiply, amortised over a bootstrap and the slots",
        "ns",
        74.5,
        1728,
        boot,
        "amortised",
    )
    for name, job, quantity in [
        ("bootstrap", boot, "time"),
        ("HELR iteration", Job(jobs.training, work), "time"),
        ("ResNet-20", _network(work, "ResNet-20", 1), "batch 1"),
    ]:
        yield "8", name, "ms", GME_WORKLOADS[name][1], 1728, job, quantity


# On an MI100, and with GME's extensions: its table 7 in µs, and its table 8 in ms.
GME_BLOCKS = {
    "multiply": (4012, 464),
    "rotate": (3473, 364),
    "rescale": (681, 69),
    "add": (217, 28),
    "multiply by a plaintext": (178, 22),
}
GME_WORKLOADS = {"bootstrap": (413, 33.63), "HELR iteration": (658, 54.5), "ResNet-20": (9989, 982)}
