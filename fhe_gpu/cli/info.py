"""What this installation can run on."""

from .. import Context, DeviceError, Parameters, __version__
from ..backend.cpu import instruction_sets, thread_count
from ..backend.gpus import cuda_extension, find_gpu
from ..backend.tuning import cache_file


def info() -> None:
    print(f"fhe_gpu {__version__}")
    print(f"cpu:    {_try('cpu')}; {instruction_sets()[0]}, {thread_count()} threads")
    try:
        card = find_gpu(None)
        print(f"cuda:   {_try('cuda')}; {card.name}, {card.memory / 2**30:.0f} GiB")
        extras = ["FP64 tensor cores"] * card.has_fp64_mma + ["clusters"] * card.has_clusters
        code = f"architecture {card.architecture}, from CUDA {cuda_extension().toolkit}"
        print(f"code:   {code};", ", ".join([f"{card.shared_memory >> 10} KB shared", *extras]))
    except DeviceError as error:
        print(f"cuda:   does not work, because {error}")
    path = cache_file()
    print(f"tuning: {path if path.exists() else 'as shipped; fhe-gpu tune measures your GPU'}")


def _try(device: str) -> str:
    ctx = Context(Parameters(depth=1), device)
    product = ctx.keygen(rotations=[]).decrypt(ctx.encrypt([7]) * ctx.encrypt([8]))[0]
    return "works" if abs(product - 56) < 1e-3 else f"IS BROKEN: 7 * 8 gave {product}"
