"""Keys and noise that are the same in every run, so that a test's verdict is too.

Which test fills a cache depends on the workers, so a cached helper's draws follow from its own
arguments. Names, other threads and other processes keep the system's randomness.
"""

import hashlib
import inspect
import os
import secrets
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

_TESTS = str(Path(__file__).parents[1])
_FROM_THE_SYSTEM = secrets.token_bytes
_NAMING = "token_hex", "keygen", "__init__"


@contextmanager
def repeatable(seed, name):
    draws, owner = Counter(), (os.getpid(), threading.get_ident())

    def token_bytes(count):
        frame = sys._getframe(1)
        frame = frame.f_back if frame.f_code.co_name == "fresh_seed" else frame
        if frame.f_code.co_name in _NAMING or (os.getpid(), threading.get_ident()) != owner:
            return _FROM_THE_SYSTEM(count)
        stream = _cached_call(frame) or name
        draws[stream] += 1
        return hashlib.shake_128(repr((seed, stream, draws[stream])).encode()).digest(count)

    with mock.patch("secrets.token_bytes", token_bytes):
        yield


def _cached_call(frame):
    while frame:
        code = frame.f_code
        is_cached = hasattr(frame.f_globals.get(code.co_name), "cache_info")
        if is_cached and code.co_filename.startswith(_TESTS):
            return code.co_name + inspect.formatargvalues(*inspect.getargvalues(frame))
        frame = frame.f_back
    return None
