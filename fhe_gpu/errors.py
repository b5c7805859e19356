"""The library's exceptions. Bad values and types raise ValueError and TypeError instead."""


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
