"""A plain matrix times encrypted data that has one ciphertext for each column.

For each prime it is a modular GEMM of the matrix with the ciphertexts' words, in the matrix form
that Neo (Jiao et al., 2025) gives to base conversion and the key product.
"""

from ..backend import Array
from ..ckks import Ciphertext
from ..ckks.evaluator import Evaluator
from ..ckks.matmul import batch_product, encoded_matrix
from ..rns.gemm import EncodedMatrix

__all__ = ["BatchProduct", "EncodedMatrix"]


class BatchProduct:
    """A matrix that combines the vectors of a batch. It needs no key, and belongs to no key set.

    Args:
        matrix: of shape (m, k), real or complex, and finite. It is kept as it is, not copied.
    """

    def __init__(self, matrix: Array) -> None:
        if matrix.ndim != 2 or not matrix.size:
            raise ValueError(f"the matrix must have rows and columns, not the shape {matrix.shape}")
        self.matrix = matrix

    def encoded(self, evaluator: Evaluator, level: int) -> EncodedMatrix:
        """For ``level``, in any context with the same parameters, device and engines."""
        return encoded_matrix(evaluator, self.matrix, level)

    def __call__(
        self, x: Ciphertext, inner: int = 1, encoded: EncodedMatrix | None = None
    ) -> Ciphertext:
        """Takes a batch of shape (outer, k, inner) to one of (outer, m, inner), one level down.

        Raises:
            DepthError: ``x`` has no level left.
            ValueError: the batch has no such shape, or ``encoded`` is for another level or ring.
        """
        return batch_product(self.matrix, x, inner, encoded)
