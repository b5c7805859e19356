"""A plain matrix times a batch of ciphertexts, along the batch: Y[i] = sum of W[i, j] X[j]."""

from typing import TypeVar

from ..backend import Array
from ..backend.libraries import is_instance
from ..params.access import scales
from ..params.parameters import LARGEST_VALUE
from ..rns.gemm import EncodedMatrix, encode_matrix, rescaled_product
from .encrypted import Encrypted
from .evaluator import Evaluator
from .layout import Shaped
from .values import as_array

_Batch = TypeVar("_Batch", bound=Encrypted)

_WHAT = "a matrix product"


def encoded_matrix(evaluator: Evaluator, matrix: Array, level: int) -> EncodedMatrix:
    """For ciphertexts at ``level``."""
    evaluator.require_levels(_WHAT, 1, level)
    params = evaluator.params
    return encode_matrix(evaluator.ring, params.levels[level], matrix, scales(params)[level])


def batch_product(
    matrix: Array, x: _Batch, inner: int = 1, encoded: EncodedMatrix | None = None
) -> _Batch:
    """For the batch as an array of shape (outer, columns, inner). Costs one level."""
    evaluator, level, (rows, columns) = x._evaluator, x.level, matrix.shape
    params, backend, items = evaluator.params, evaluator.backend, x._layout.batch or 1
    if inner < 1 or items % (columns * inner):
        raise ValueError(
            f"a matrix of shape {matrix.shape} with inner={inner} takes a multiple of "
            f"{columns * inner} vectors, not {items}"
        )
    evaluator.require_levels(_WHAT, 1, level)
    if encoded is None:
        encoded = encoded_matrix(evaluator, matrix, level)
    wanted = matrix.shape, params.levels[level], scales(params)[level], backend
    if (encoded.shape, encoded.primes, encoded.scale, encoded.backend) != wanted:
        raise ValueError(
            "the encoded matrix is for another shape, level, device, engine or parameters. "
            f"Encode it for the ciphertext's context at level {level}."
        )
    count = items // columns * rows
    with backend:
        out = backend.words(params.limbs(level - 1), count, 2)
        rescaled_product(
            evaluator.ring, encoded, x._words, inner, evaluator.device_ring.rescaling(level), out
        )
    layout = x._layout._replace(batch=count, is_complex=x._layout.is_complex or encoded.is_complex)
    return type(x)(evaluator, out, level - 1, layout)


def matmul(values: object, x: _Batch) -> _Batch:
    """``values @ x`` for whatever a user passes."""
    if isinstance(values, Shaped):
        raise TypeError(
            f"the left side of @ must be a plain list or array, not a {type(values).__name__}. "
            "Pass the values themselves."
        )
    evaluator = x._evaluator
    with evaluator.backend.following_torch(is_instance(values, "torch", "Tensor")):
        array, peak = as_array(evaluator.backend, values, any_shape=True)
        peak.require_at_most(LARGEST_VALUE, evaluator.params.depth)
        _require_shapes(array.shape, x.shape)
        matrix = array.reshape(-1, array.shape[-1])
        encoded = encoded_matrix(evaluator, matrix, x.level)
    y = batch_product(matrix, x, 1, encoded)
    if array.ndim == 2:
        return y
    return type(y)(evaluator, y._words, y.level, y._layout._replace(batch=None))


def _require_shapes(left: tuple[int, ...], right: tuple[int, ...]) -> None:
    if len(left) not in (1, 2):
        cure = "Use fhe.array for more axes." if left else "Use * for a scalar."
        raise ValueError(
            f"the left side of @ must have the shape (k,) or (m, k), not {left}. {cure}"
        )
    if len(right) == 1:
        raise ValueError(
            "@ combines the vectors of a batch, but this ciphertext is a single vector. "
            "For a matrix times its slots, use fhe.LinearTransform."
        )
    if left[-1] != right[0]:
        raise ValueError(
            f"shapes {left} and {right} do not match in @: the left side has {left[-1]} columns, "
            f"but the batch has {right[0]} vectors. Give it one column for each vector."
        )
