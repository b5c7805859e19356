"""The model's costs at one typical shape, for choices that must be the same for all parameters."""

from .blocks import Blocks
from .cards import H100

_LIMBS, _SPECIAL, _DIGITS = 36, 12, 3
_EXTENDED = _LIMBS + _SPECIAL
_ONE, _UP = Blocks(16), [(_LIMBS // _DIGITS, _EXTENDED - _LIMBS // _DIGITS)] * _DIGITS


def _baby_steps(count: int) -> float:
    return H100.seconds(_ONE.rotated_sums(_EXTENDED, _DIGITS, count, _LIMBS, count, 0, 1))


# In hoisted baby steps.
GIANT_STEP = H100.seconds(_ONE.divide((_SPECIAL, _LIMBS), 1) + _ONE.rotate_extended(_UP)) / (
    _baby_steps(9) - _baby_steps(8)
)

# In multiplications of ciphertexts.
_MULTIPLY = H100.seconds(_ONE.switch_key(_UP, (_SPECIAL + 2, _LIMBS - 2)))
RESCALE = H100.seconds(_ONE.divide((2, _LIMBS - 2))) / _MULTIPLY
SUM_OF_TERMS = RESCALE + H100.seconds(_ONE.word_by_word(6 * _LIMBS, 2 * _LIMBS)) / _MULTIPLY
