"""A program over HTTP, and its client. Both need the ``serve`` extra."""

from .client import Client
from .protocol import ServerError
from .server import Server

__all__ = ["Client", "Server", "ServerError"]
