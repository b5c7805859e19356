"""The library's exceptions. Bad values and types raise ValueError and TypeError instead."""

import inspect
import os
import warnings


class FHEError(Exception):
    """The base of every error that is particular to this library."""


class ParameterError(FHEError):
    """The parameters are inconsistent, insecure or beyond a limit."""


class DepthError(FHEError):
    """A ciphertext has fewer levels left than an operation needs."""


class MissingKeyError(FHEError):
    """The context lacks a key that an operation needs."""


class KeyMismatchError(FHEError):
    """Objects that belong to different key sets were used together."""


class DeviceError(FHEError):
    """A device is missing, unusable or has failed."""


class FormatError(FHEError):
    """A file is truncated, altered, foreign, newer, insecure or beyond a limit."""


class OutOfMemoryError(DeviceError, MemoryError):
    """The GPU has too little free memory. Nothing has changed, and the context still works."""


class ForkError(DeviceError):
    def __str__(self) -> str:
        return (
            "CUDA cannot be used in a process that was forked after it had started. Start workers "
            'with multiprocessing.get_context("spawn").'
        )


class AccuracyWarning(UserWarning):
    """A result may be wrong: it overflowed, lost its digits, or a value left its interval."""


def warn(message: str, category: type[Warning] = AccuracyWarning) -> None:
    """At the line of the user's code that led here."""
    frame, level, package = inspect.currentframe(), 1, os.path.dirname(__file__) + os.sep
    while frame and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
