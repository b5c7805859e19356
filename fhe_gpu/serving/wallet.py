"""What a client keeps: its secret, and the file of its public keys."""

import hmac
import io
import os
import shutil
import tempfile
import weakref
from pathlib import Path

from ..ckks import Context, SecretKey
from ..ckks.access import context_of, owner_of
from ..files import writing
from ..loading import load
from ..programs.interface import Interface
from .protocol import keys_digest

_SECRET, _KEYS = "secret.fhe", "keys.fhe"


class Wallet:
    """It makes the keys, unless ``folder`` has some for this interface.

    With no folder, the secret never reaches the disk.

    Attributes:
        ctx: for the secret's ciphertexts. The public keys stay on disk, in ``keys_file``.
    """

    def __init__(
        self, interface: Interface, folder: Path | None, device: str, progress: bool
    ) -> None:
        def make(place: Path) -> bytes:
            ctx, file = Context(interface.parameters, device, progress=progress), io.BytesIO()
            ctx.keygen(interface).save(file)
            ctx.save(place / _KEYS)
            return file.getvalue()

        if folder is None:
            own = Path(tempfile.mkdtemp(prefix="fhe_gpu-"))
            weakref.finalize(self, _remove, own, os.getpid())
            self._saved = make(own)
        else:
            own = folder / keys_digest(interface)
            if not own.exists():
                with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as name:
                    (draft := Path(name, "keys")).mkdir(0o700)
                    with writing(draft / _SECRET, secret=True) as file:
                        file.write(make(draft))
                    _publish(draft, own)
            self._saved = (own / _SECRET).read_bytes()
        self.secret: SecretKey = load(io.BytesIO(self._saved), device=device, allow_insecure=True)
        self.ctx, self.keys_file = context_of(owner_of(self.secret)), own / _KEYS

    def ticket(self, url: str) -> str:
        """Each server gets its own, so that none can present it to another."""
        return hmac.new(self._saved, f"ticket for {url}".encode(), "sha256").hexdigest()


def _publish(draft: Path, folder: Path) -> None:
    """The two files appear together. Of two processes that made them, the first wins."""
    try:
        draft.rename(folder)
    except OSError:
        if not folder.exists():
            raise


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)
