"""The scheme: encoder, keys, ciphertexts and the operations on them."""

from .ciphertext import Ciphertext, stack
from .context import Context
from .plaintext import Plaintext
from .secret import SecretKey

__all__ = ["Ciphertext", "Context", "Plaintext", "SecretKey", "stack"]
