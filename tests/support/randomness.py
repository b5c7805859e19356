"""Keys and noise that are the same in every run, so that a test's verdict is too.

Fixtures and caches outlive a test, and which test makes them depends on the workers. So a draw
follows from the function of the tests that led to it, and from how many that one has had since the
test began. Names, other threads and other processes keep the system's randomness.
"""

import hashlib
import os
import secrets
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

_TESTS = str(Path(__file__).parents[1])
_FROM_THE_SYSTEM = secrets.token_bytes


@contextmanager
def repeatable(seed):
    draws, process = Counter(), os.getpid()

    def token_bytes(count):
        frame = sys._getframe(1)
        frame = frame.f_back if frame.f_code.co_name == "fresh_seed" else frame
        is_name = frame.f_code.co_name in ("token_hex", "keygen", "__init__")
        while frame and not frame.f_code.co_filename.startswith(_TESTS):
            frame = frame.f_back
        if is_name or not frame or os.getpid() != process:
            return _FROM_THE_SYSTEM(count)
        place = os.path.basename(frame.f_code.co_filename), frame.f_code.co_name
        draws[place] += 1
        return hashlib.shake_128(repr((seed, place, draws[place])).encode()).digest(count)

    with mock.patch("secrets.token_bytes", token_bytes):
        yield
