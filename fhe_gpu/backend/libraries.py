"""Other libraries, which are imported only if the program uses them."""

import importlib
import sys
from typing import Any

from ..errors import DeviceError

_EXTRAS = {
    "cupy": "cuda",
    "pandas": "tables",
    "sklearn": "demo",
    "distributed": "dask",
    "fastapi": "serve",
    "httpx": "serve",
    "uvicorn": "serve",
    "matplotlib.pyplot": "plot",
}


def is_instance(value: object, module: str, name: str) -> bool:
    """isinstance, without importing a library that the program does not use."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain_tensor(tensor: Any) -> Any:
    """Without autograd, lazy flags, or a narrow float type that other libraries lack."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def import_optional(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        extra = _EXTRAS.get(name, name)
        raise DeviceError(
            f"{name} cannot be imported ({error}). Install fhe_gpu with its [{extra}] extra."
        ) from error
