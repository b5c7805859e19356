"""Keys that several parties hold in shares, so that none can decrypt alone.

An aggregator, who needs no secret, collects the parties' messages and does the computing. Messages
are bytes, and may also be read from paths or binary file objects.
"""

from .averaging import Averaging
from .decryption import Decryption
from .group import Group
from .keygen import Setup
from .messages import ProtocolError
from .party import Party
from .pooling import pool
from .refresh import Refresh
from .request import Request

__all__ = [
    "Averaging",
    "Decryption",
    "Group",
    "Party",
    "ProtocolError",
    "Refresh",
    "Request",
    "Setup",
    "pool",
]
