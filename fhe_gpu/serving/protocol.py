"""What the server and its clients agree on. docs/serving.md is the specification."""

import hashlib
import ipaddress
import json
import re
from collections.abc import Sequence
from typing import Any, BinaryIO

from .. import nests
from ..arrays import EncryptedArray
from ..ckks import Context
from ..compiler.keys import key_list
from ..errors import FHEError, FormatError
from ..files import Reader
from ..loading import load
from ..params import stored
from ..programs.interface import Interface

TICKET = "X-Ticket"  # the header with a client's own secret, which names its keys
INTERFACE = "X-Interface"  # the header with the ETag of the interface that a query was made with
OCTETS = "application/octet-stream"
MOST_NEST_BYTES = 1 << 20


class ServerError(FHEError):
    """The server refused a request, or could not be reached.

    Attributes:
        status: the HTTP status, or None if no answer came.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def checked_token(token: object) -> str | None:
    if token is not None and not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
        raise ValueError("a token must be ASCII text with no spaces, as secrets.token_hex() gives")
    return token


def etag(data: bytes | memoryview) -> str:
    return f'"{hashlib.sha256(data).hexdigest()}"'


def keys_digest(interface: Interface) -> str:
    """The same for all programs that ask for the same keys."""
    listed = key_list(interface.parameters, interface.rotation_steps)
    text = json.dumps([stored.describe(listed.params), listed.details], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def write_message(file: BinaryIO, value: Any) -> None:
    """Of a query or an answer: a line of JSON that says how its arrays nest, and their files."""
    file.write(json.dumps(_described(value), default=_plain).encode() + b"\n")
    nests.replaced(EncryptedArray | nests.Branch, lambda x: x.save(file), value)


def read_message(file: BinaryIO, ctx: Context, kinds: Sequence[str] = ("array",)) -> Any:
    """From a file that can seek, with objects of those kinds.

    Raises:
        FormatError: it is malformed.
        KeyMismatchError: an array belongs to another key set.
    """
    try:
        nest = _nest(json.loads(file.readline(MOST_NEST_BYTES)))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise FormatError(
            'the message must start with a line of JSON, such as ["array", null], that says how '
            "its arrays nest"
        ) from None

    def loaded(_: object) -> Any:
        require_kind(file, *kinds)
        return load(file, context=ctx)

    value = nests.replaced(type(...), loaded, nest)
    if file.read(1):
        raise FormatError("the message goes on after its last array")
    return value


def require_kind(file: BinaryIO, *kinds: str) -> None:
    """Of the object that comes next, before anything is allocated for it."""
    start = file.tell()
    if (found := Reader(file).kind) not in kinds:
        raise FormatError(
            f"the file holds a {found!r:.40}, where one of the kind {kinds[0]!r} must be"
        )
    file.seek(start)


def _described(x: Any) -> list[Any]:
    if isinstance(x, EncryptedArray | nests.Branch):
        return ["array", None]
    if type(x) is dict:
        return ["dict", [list(map(_described, item)) for item in x.items()]]
    if nests.is_nest(x):
        return ["list" if type(x) is list else "tuple", list(map(_described, x))]
    return ["value", x]


def _plain(x: object) -> None:
    raise TypeError(f"a message holds arrays, numbers and text, but not a {type(x).__name__}")


def _nest(described: Any) -> Any:
    """With ``...`` for each array."""
    kind, content = described
    if kind in ("array", "value"):
        return ... if kind == "array" else content
    if kind == "dict":
        return {_nest(key): _nest(entry) for key, entry in content}
    return {"list": list, "tuple": tuple}[kind](map(_nest, content))
