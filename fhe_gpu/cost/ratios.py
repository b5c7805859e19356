"""The model's costs at one typical shape, for choices that must be the same for all parameters."""

from .blocks import Blocks
from .cards import H100

_LIMBS, _SPECIAL, _DIGITS = 36, 12, 3
_EXTENDED = _LIMBS + _SPECIAL
_ONE, _UP = Blocks(16), [(_LIMBS // _DIGITS, _EXTENDED - _LIMBS // _DIGITS)] * _DIGITS


# In hoisted baby steps. It is fixed, since stored keys were made for the steps that it chooses.
GIANT_STEP = 4.244631649274045

# In multiplications of ciphertexts.
_MULTIPLY = H100.seconds(_ONE.switch_key(_UP, (_SPECIAL + 2, _LIMBS - 2)))
RESCALE = H100.seconds(_ONE.divide((2, _LIMBS - 2))) / _MULTIPLY
SUM_OF_TERMS = RESCALE + H100.seconds(_ONE.word_by_word(6 * _LIMBS, 2 * _LIMBS)) / _MULTIPLY
