"""The client's HTTP side. It needs httpx."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..backend.libraries import import_optional
from ..progress import Progress, shown, silent
from ..tables import printable
from .protocol import INTERFACE, OCTETS, TICKET, ServerError, checked_token, etag, is_loopback

_BLOCK = 1 << 20
_TO_CONNECT, _TO_FORGET = 10, 5  # seconds


class Connection:
    """Whatever the server refuses, or does not answer, is a ``ServerError``."""

    def __init__(self, url: str, token: str | None, timeout: float | None, progress: bool) -> None:
        parts = urlsplit(url) if isinstance(url, str) else None
        if not (parts and parts.scheme in ("http", "https") and parts.hostname):
            raise ValueError(f"url must be like 'http://127.0.0.1:8000', not {url!r}")
        self.url, self._httpx = url.rstrip("/"), import_optional("httpx")
        self._progress: Progress = shown if progress else silent
        self._client = self._httpx.Client(
            base_url=f"{self.url}/v1",
            headers={"Authorization": f"Bearer {token}"} if checked_token(token) else {},
            timeout=self._httpx.Timeout(timeout, connect=_TO_CONNECT),
            trust_env=not (parts.scheme == "http" and is_loopback(parts.hostname)),  # no proxy
        )

    def close(self) -> None:
        self._client.close()

    def most_items(self) -> int | None:
        """In a query."""
        try:
            items = self._request("GET", "status").json()["most_items"]
            return None if items is None else max(int(items), 1)
        except (ValueError, KeyError, TypeError):
            raise ServerError(f"{self.url} is not a server of fhe_gpu. Check the URL.") from None

    def interface(self, known: bytes) -> bytes:
        """Its file, which does not travel if it is the ``known`` one.

        Later requests name it, so that a server which now has another program refuses them.
        """
        response = self._request("GET", "interface", headers={"If-None-Match": etag(known)})
        data = known if response.status_code == 304 else bytes(response.content)
        self._client.headers[INTERFACE] = etag(data)
        return data

    def ensure_keys(self, ticket: str, path: Path) -> None:
        """Uploads them, unless the server has them."""
        try:
            self._request("GET", "keys", headers={TICKET: ticket})
            return
        except ServerError as error:
            if error.status != 404:
                raise
        size = path.stat().st_size
        headers = {TICKET: ticket, "Content-Type": OCTETS, "Content-Length": str(size)}
        with path.open("rb") as file:
            mebibytes = self._progress("uploading keys, MiB", range(0, size, _BLOCK))
            blocks = (file.read(_BLOCK) for _ in mebibytes)
            self._request("PUT", "keys", headers=headers, content=blocks)

    def forget_keys(self, ticket: str, patiently: bool) -> None:
        options = {} if patiently else {"timeout": _TO_FORGET}
        self._request("DELETE", "keys", headers={TICKET: ticket}, **options)

    def predict(self, ticket: str, query: bytes) -> bytes:
        headers = {TICKET: ticket, "Content-Type": OCTETS}
        return bytes(self._request("POST", "predict", headers=headers, content=query).content)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = self._client.request(method, path, **options)
        except self._httpx.RequestError as error:
            raise ServerError(
                f"{self.url} did not answer ({type(error).__name__}: {printable(str(error))}). "
                "Check that the server runs, and try again."
            ) from error
        if response.is_success or response.status_code == 304:
            return response
        cause = response.reason_phrase
        with suppress(ValueError, KeyError, TypeError):
            cause = str(response.json()["detail"])
        status = response.status_code
        raise ServerError(f"{self.url} answered {status}: {printable(cause[:1000])}", status)
