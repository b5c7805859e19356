"""The program on its device, with no HTTP."""

import io
from pathlib import Path
from typing import Any, BinaryIO

from ..ckks import Context
from ..ckks.access import evaluator_of
from ..ckks.stored_keys import KeyList
from ..compiler.keys import key_list
from ..errors import KeyMismatchError
from ..files import Reader
from ..loading import contents, load
from ..programs.interface import signature_of
from ..programs.program import Program
from ..programs.queries import answer, build_tables, query_bytes, resident_key_bytes
from .protocol import MOST_NEST_BYTES, read_message, require_kind, write_message

_SHARE_FOR_KEYS = 4  # a quarter of the device; the weights may take half
_HEADER_SLACK = 1 << 12  # keys in another order make a header a little longer


class Engine:
    """It loads key sets, and answers with them.

    Args:
        key_memory: for all key sets on the device together.
        batch: the most items in a query, unless the program packs them.
    """

    def __init__(
        self, program: Program, device: str, key_memory: int | None, batch: int, alarms: bool
    ) -> None:
        self.program, signature = program, signature_of(program.interface)
        self._options: dict[str, Any] = {"progress": False, "alarms": alarms}
        # It has no keys, and holds the weights and the tables while key sets come and go.
        self._anchor = Context(program.parameters, device, **self._options)
        each = resident_key_bytes(program)
        if key_memory is None:
            key_memory = evaluator_of(self._anchor).backend.memory_bytes // _SHARE_FOR_KEYS
            key_memory = max(key_memory, each)
        if key_memory < each:
            self._options["key_memory"] = key_memory
            self._anchor = Context(program.parameters, self._anchor.device, **self._options)
        build_tables(program, self._anchor)
        self.device, self.resident = self._anchor.device, max(key_memory // each, 1)
        self.items = (
            (signature.pack if signature.pack > 1 else batch) if signature.batched else None
        )
        self.most_query_bytes = query_bytes(program, self.items) + MOST_NEST_BYTES // 16
        self.most_upload_bytes = program.upload_bytes + _HEADER_SLACK
        self._wanted = key_list(program.parameters, program.rotation_steps)

    def check_header(self, path: Path) -> None:
        """Of an uploaded file. It must have just the program's keys, so their memory is known."""
        with path.open("rb") as file:
            require_kind(file, "context")
            reader = Reader(file)
            if KeyList.read(reader, contents(reader).params) != self._wanted:
                raise KeyMismatchError(
                    "these are not the program's parameters and keys. Make them with "
                    "Context(interface.parameters).keygen(interface), from the server's interface."
                )

    def load(self, path: Path) -> Context:
        self.check_header(path)
        ctx: Context = load(path, device=self.device, allow_insecure=True, **self._options)
        evaluator_of(ctx).keys.rotations  # noqa: B018 (derives them now, and not within a query)
        return ctx

    def answer(self, ctx: Context, query: BinaryIO) -> bytes:
        file = io.BytesIO()
        write_message(file, answer(self.program, read_message(query, ctx), self.items))
        return file.getvalue()
