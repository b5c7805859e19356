"""The scheme: encoder, scales, ciphertexts and the operations on them."""

from .ciphertext import Ciphertext, stack
from .context import Context
from .jit import jit
from .plaintext import Plaintext
from .secret import SecretKey

__all__ = ["Ciphertext", "Context", "Plaintext", "SecretKey", "jit", "stack"]
