"""What a party has answered. It is on the disk before the answer leaves the process.

Two shares a s + e and a s + e' average their floods away. Under a threshold, l a s + e and
l' a s + e' for two sets of decryptors give away more. So each a is answered once.
"""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from ..files import writing
from .messages import ProtocolError

_KEPT = 4  # of the latest answers, to be given again
_PATIENCE = 600  # seconds, while another process of the party answers
_TABLES = """
    CREATE TABLE IF NOT EXISTS answers (request BLOB UNIQUE NOT NULL, results INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS claims (subject BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
"""

# For each subject, the only value that it may ever have, and why another is refused.
Claims = Mapping[bytes, tuple[bytes, str]]


class Ledger:
    def __init__(self, folder: Path, party: str, most_results: int) -> None:
        self._path, self._party, self._most = folder / "ledger.sqlite", party, most_results

    def create(self) -> None:
        with closing(sqlite3.connect(self._path, _PATIENCE)) as database:
            database.executescript(_TABLES)

    def results(self) -> int:
        with self._locked() as database:
            return _results(database)

    def claimed(self, subject: bytes) -> bytes | None:
        with self._locked() as database:
            return _claimed(database, subject)

    def once(
        self, request: bytes, claims: Claims, results: int, make: Callable[[], bytes]
    ) -> bytes:
        """What ``make`` gave for this request, the only time that it was called.

        Raises:
            ProtocolError: it contradicts a claim, exceeds the results, or is no longer kept.
        """
        with self._locked() as database:
            if database.execute("SELECT 1 FROM answers WHERE request = ?", [request]).fetchone():
                if not self._file(request).exists():
                    raise self._refusal(
                        "it has answered this before and no longer has that answer, and one with "
                        "fresh noise would weaken the first. Make a new request"
                    )
                return self._file(request).read_bytes()
            for subject, (value, cause) in claims.items():
                if _claimed(database, subject) not in (None, value):
                    raise self._refusal(cause)
            if (total := _results(database) + results) > self._most:
                raise self._refusal(
                    f"that would make {total:,} results, and the flooding covers {self._most:,}. "
                    "Make new keys, in a Group with a larger results="
                )
            answer = make()
            with writing(self._file(request)) as file:
                file.write(answer)
            database.execute("INSERT INTO answers VALUES (?, ?)", [request, results])
            rows = ((subject, value) for subject, (value, _) in claims.items())
            database.executemany("INSERT OR IGNORE INTO claims VALUES (?, ?)", rows)
            oldest = "SELECT request FROM answers ORDER BY rowid DESC LIMIT 1 OFFSET ?"
            for (old,) in database.execute(oldest, [_KEPT]).fetchall():
                self._file(old).unlink(missing_ok=True)
        return answer

    def _file(self, request: bytes) -> Path:
        return self._path.with_name(f"answer-{request.hex()}.fhe")

    @contextmanager
    def _locked(self) -> Iterator[sqlite3.Connection]:
        """One transaction. A ledger that is missing is not made anew."""
        try:
            uri = f"{self._path.as_uri()}?mode=rw"
            with closing(sqlite3.connect(uri, _PATIENCE, uri=True)) as database, database:
                database.execute("BEGIN IMMEDIATE")
                yield database
        except sqlite3.Error as error:
            raise self._refusal(
                f"it cannot use its ledger {str(self._path)!r} ({error}), so it cannot tell what "
                "it has answered. If the ledger is lost, make new keys"
            ) from error

    def _refusal(self, cause: str) -> ProtocolError:
        return ProtocolError(f"{self._party!r} refuses to answer: {cause}.", [self._party])


def _results(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT coalesce(sum(results), 0) FROM answers").fetchone()[0])


def _claimed(database: sqlite3.Connection, subject: bytes) -> bytes | None:
    row = database.execute("SELECT value FROM claims WHERE subject = ?", [subject]).fetchone()
    return None if row is None else bytes(row[0])
