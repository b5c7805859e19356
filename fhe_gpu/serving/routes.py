"""The server's HTTP side: who may ask, how much, and how many at once. It needs FastAPI."""

import asyncio
import errno
import hmac
import io
import os
import tempfile
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Annotated, Any, BinaryIO, TypeVar
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from ..errors import DeviceError, FHEError
from .engine import Engine
from .protocol import INTERFACE, OCTETS, TICKET, ServerError, etag, is_loopback
from .store import KeyStore

_Result = TypeVar("_Result")

_IN_MEMORY = 16 << 20  # bytes of a query; a larger one waits on disk
_BLOCK = 1 << 20
_BINARY = {OCTETS: {"schema": {"type": "string", "format": "binary"}}}
_BODY = {"requestBody": {"required": True, "content": _BINARY}}
_MEANINGS = {
    400: "A file is damaged, foreign, or not made for this program",
    401: "The token is missing or wrong",
    404: "There are no keys under this ticket",
    408: "The body stopped arriving",
    409: "Another upload under this ticket is going on",
    411: "Content-Length is missing",
    412: "The query was made with another interface",
    413: "The body is too large",
    503: "The queue or the device is full",
    507: "There is no room for another key set",
}

Ticket = Annotated[
    str,
    Header(
        alias=TICKET,
        pattern="^[0-9a-f]{64}$",
        description="32 random bytes in hex, which the client keeps secret. They name its keys.",
    ),
]
MadeWith = Annotated[
    str | None, Header(alias=INTERFACE, description="The ETag of the interface that made the query")
]


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and the cure")


class Status(BaseModel):
    device: str
    upload_bytes: int = Field(description="The size of a client's file of keys")
    most_query_bytes: int
    most_items: int | None = Field(description="In a query, if the program takes a batch")
    key_sets: int
    most_key_sets: int
    key_sets_on_device: int
    most_key_sets_on_device: int
    queued: int = Field(description="Uploads and queries that are arriving, waiting or running")
    most_queued: int


class Queue:
    """Requests take a place before their bodies are read, and the device in turn."""

    def __init__(self, worker: Executor, most: int, timeout: float) -> None:
        self.taken, self.most = 0, most
        self._worker, self._timeout = worker, timeout

    @contextmanager
    def place(self) -> Iterator[None]:
        """Within it, what the client got wrong becomes a refusal."""
        if self.taken >= self.most:
            raise ServerError(f"the server has {self.most} requests in hand. Try again later.", 503)
        self.taken += 1
        try:
            yield
        except MemoryError as error:
            raise ServerError(f"the server is out of memory: {error}", 503) from None
        except (ServerError, DeviceError):
            raise
        except (FHEError, ValueError, TypeError) as error:
            raise ServerError(str(error), 400) from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise ServerError("the server's disk is full. Try again later.", 507) from None
        finally:
            self.taken -= 1

    async def receive(self, request: Request, file: BinaryIO) -> None:
        chunks, on_disk = aiter(request.stream()), not isinstance(file, io.BytesIO)
        try:
            while chunk := await asyncio.wait_for(anext(chunks, b""), self._timeout):
                await asyncio.to_thread(file.write, chunk) if on_disk else file.write(chunk)
        except asyncio.TimeoutError:
            raise ServerError(f"nothing arrived for {self._timeout:g} seconds", 408) from None
        except ClientDisconnect:
            raise ServerError("the connection was dropped", 400) from None
        file.seek(0)

    async def on_device(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        return await asyncio.wrap_future(self._worker.submit(_tidily, work, *arguments))


def _tidily(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """An error's frames would hold their keys on the device until the garbage collector came."""
    try:
        return work(*arguments)
    except Exception as error:
        cause: BaseException | None = error
        while cause:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        raise


def application(engine: Engine, store: KeyStore, queue: Queue, token: str | None) -> FastAPI:
    saved = io.BytesIO()
    engine.program.interface.save(saved)
    interface, upload_bytes = saved.getbuffer(), engine.program.upload_bytes
    tag = etag(interface)
    router = APIRouter(
        prefix="/v1", dependencies=[Depends(_guard(token))], responses=_refusals(401)
    )

    @router.get("/status")
    async def status() -> Status:
        """The limits, and how much of each is in use."""
        on_disk, on_device = store.counts()
        return Status(
            device=engine.device,
            upload_bytes=upload_bytes,
            most_query_bytes=engine.most_query_bytes,
            most_items=engine.items,
            key_sets=on_disk,
            most_key_sets=store.most,
            key_sets_on_device=on_device,
            most_key_sets_on_device=store.resident,
            queued=queue.taken,
            most_queued=queue.most,
        )

    @router.get("/interface", response_class=Response, responses={200: {"content": _BINARY}})
    async def get_interface(if_none_match: Annotated[str, Header()] = "") -> Response:
        """The file of the program's interface. Its ETag is its SHA-256."""
        if if_none_match == tag:
            return Response(status_code=304)
        headers = {"ETag": tag, "Content-Length": str(len(interface))}
        return StreamingResponse(_blocks(interface), headers=headers, media_type=OCTETS)

    @router.get("/keys", status_code=204, responses=_refusals(404, 507))
    async def find_keys(ticket: Ticket) -> None:
        """Whether the server has the client's keys, and if not, whether it has room for them."""
        store.require_room(ticket)
        store.require(ticket)

    refusals = _refusals(400, 408, 409, 411, 413, 503, 507)

    @router.put("/keys", status_code=204, responses=refusals, openapi_extra=_BODY)
    async def put_keys(request: Request, ticket: Ticket) -> None:
        """Takes the file of a context that has just the interface's keys."""
        _length(request, engine.most_upload_bytes, "the program's keys")
        with queue.place(), store.draft(ticket) as draft:
            with draft.open("xb") as file:
                await queue.receive(request, file)
                await asyncio.to_thread(os.fsync, file.fileno())
            await asyncio.to_thread(engine.check_header, draft)
            await queue.on_device(store.admit, ticket, draft)

    @router.delete("/keys", status_code=204, responses=_refusals(404, 503))
    async def delete_keys(ticket: Ticket) -> None:
        """Removes the client's keys from the device and the disk."""
        with queue.place():
            await queue.on_device(store.delete, ticket)

    answers = {200: {"content": _BINARY}} | _refusals(400, 404, 408, 411, 412, 413, 503)

    @router.post("/predict", response_class=Response, responses=answers, openapi_extra=_BODY)
    async def predict(request: Request, ticket: Ticket, made_with: MadeWith = None) -> Response:
        """Runs the program. The query and the answer are each a line of JSON that says how their
        arrays nest, such as ["array", null], and then the arrays' files.
        """
        if made_with not in (None, tag):
            raise ServerError("the server now has another program. Make a new client.", 412)
        is_small = _length(request, engine.most_query_bytes, "a query") <= _IN_MEMORY
        store.require(ticket)
        with (
            queue.place(),
            io.BytesIO() if is_small else tempfile.TemporaryFile(dir=store.folder) as query,
        ):
            await queue.receive(request, query)
            answer = await queue.on_device(lambda: engine.answer(store.context(ticket), query))
        return Response(answer, media_type=OCTETS)

    # FastAPI's own pages would load scripts from other hosts.
    app = FastAPI(title="fhe_gpu", version="1", docs_url=None, redoc_url=None)
    app.include_router(router)
    app.exception_handler(ServerError)(_refused)
    return app


def _guard(token: str | None) -> Callable[..., Any]:
    bearer = Depends(HTTPBearer(auto_error=False))

    async def with_token(given: Annotated[HTTPAuthorizationCredentials | None, bearer]) -> None:
        if not (given and hmac.compare_digest(given.credentials.encode(), str(token).encode())):
            raise ServerError("the token is missing or wrong. Ask the server's owner for it.", 401)

    async def on_loopback(request: Request) -> None:
        """A proxy, or a web page whose name now leads here, asks for another host."""
        try:
            host = urlsplit("//" + request.headers.get("host", "")).hostname
        except ValueError:
            host = None
        if not is_loopback(host or ""):
            raise ServerError("a server with no token answers only to a loopback address", 403)

    return with_token if token else on_loopback


def _length(request: Request, most: int, what: str) -> int:
    if "content-length" not in request.headers or "transfer-encoding" in request.headers:
        raise ServerError("the request must state its Content-Length", 411)
    if (length := int(request.headers["content-length"])) > most:
        raise ServerError(f"{what} can take {most:,} bytes at most, not {length:,}", 413)
    return length


async def _blocks(data: memoryview) -> AsyncIterator[memoryview]:
    """So that a slow reader makes no copy of the whole."""
    for start in range(0, len(data), _BLOCK):
        yield data[start : start + _BLOCK]


def _refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Refusal, "description": _MEANINGS[status]} for status in statuses}


async def _refused(_: Request, error: ServerError) -> Response:
    headers = {
        401: {"WWW-Authenticate": "Bearer"},
        408: {"Connection": "close"},
        503: {"Retry-After": "1"},
    }
    status = error.status or 500
    return JSONResponse({"detail": str(error)}, status, headers.get(status))
