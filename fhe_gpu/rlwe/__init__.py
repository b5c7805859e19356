"""Ring-LWE on bare words: key sets, key generation, encryption and the phase of a ciphertext.

Nothing here knows of slots' values or of scales.
"""

from .encryption import Encryptor, Secret
from .key_set import KeySet
from .keygen import KeyMaker
from .keys import KeyShape, PublicKeys

__all__ = ["Encryptor", "KeyMaker", "KeySet", "KeyShape", "PublicKeys", "Secret"]
