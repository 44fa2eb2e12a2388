"""Noticing that a log has gone back, by remembering outside it how far it had come.

A process remembers its own last commit, and leaves it in small files for the next process. These
are written after the commit and never synced, so one can be behind the log, but never ahead.
"""

import contextlib
import logging
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Self

from wal_gateway import platforms
from wal_gateway.errors import LogUnavailable
from wal_gateway.records.retention_kinds import LOSS, LossAccepted
from wal_gateway.store.transaction import Transaction, View

_HASH_BYTES = 16
_FILE_BYTES = 128
_HASH_AT = "(SELECT hash FROM records WHERE seq = ?)"
# The colon that ends the prefix is followed by the semicolon.
_LAST_LOSS = f"(SELECT max(name) FROM marks WHERE name > '{LOSS}' AND name < '{LOSS[:-1]};')"

_log = logging.getLogger("wal_gateway")


class LogRewound(LogUnavailable):
    """The log has lost a commit that this process rests on, so trying again cannot help."""


class Position(NamedTuple):
    """A record, named by its hash too: after a loss, its seq is given out again."""

    seq: int
    hash: str

    @classmethod
    def of(cls, transaction: Transaction) -> Self:
        return cls(transaction.seq, transaction.head_hash[:_HASH_BYTES].hex())

    def is_lost(self, stored_hash: bytes | None, last_seq: int) -> bool:
        """A record that has been archived has no hash in the store, and is taken to be there."""
        if stored_hash is None:
            return self.seq > last_seq
        return not isinstance(stored_hash, bytes) or stored_hash[:_HASH_BYTES].hex() != self.hash


class _Note(NamedTuple):
    position: Position
    # How many losses had been accepted. The next acceptance sets this note aside.
    losses: int

    def sign(self, path: Path) -> str:
        if self.position == _BACKUP:
            return "it is a backup"
        return f"it no longer has record {self.position.seq} as {path} remembers it"

    def encode(self) -> bytes:
        text = f"{self.position.seq} {self.position.hash} {self.losses}".encode()
        return (b"%s %d" % (text, zlib.crc32(text))).ljust(_FILE_BYTES - 1) + b"\n"

    @classmethod
    def decode(cls, data: bytes) -> Self | None:
        """None if the file is new or torn."""
        text, _, checksum = data.rstrip().rpartition(b" ")
        if not text or checksum != b"%d" % zlib.crc32(text):
            return None
        seq, digest, losses = text.decode().split()
        return cls(Position(int(seq), digest), int(losses))


_NOWHERE = Position(0, "")
# A backup's note is of a record that no log has.
_BACKUP = Position(2**62, "backup")


def rewound(log_name: str, position: Position) -> LogRewound:
    return LogRewound(
        f"The log {log_name} has gone back: it no longer has record {position.seq} as this process "
        "saw it committed, as after a failover or a restore. This process will write no more. "
        "Put the newer log back, or run `wal-gateway accept-loss`; then restart it."
    )


def lost_among(view: View, positions: Sequence[Position]) -> Position | None:
    query = "SELECT (SELECT max(seq) FROM records)" + f", {_HASH_AT}" * len(positions)
    last, *hashes = view.db.execute(query, [each.seq for each in positions]).fetchone()
    pairs = zip(positions, hashes, strict=True)
    return next((each for each, stored in pairs if each.is_lost(stored, last)), None)


class HighWaterMark:
    """Its user holds the database's write mutex. A commit asks, checks, and then notes."""

    def __init__(self, log_name: str, name: str, folders: Sequence[Path]) -> None:
        self._log = log_name
        # The log's id comes from the database, which must not be able to name a file elsewhere.
        self._name = f".{name.encode().hex()[:64]}-{zlib.crc32(name.encode()):08x}.head"
        self._folders = list(dict.fromkeys(folders))
        self._files: dict[Path, int] | None = None
        self._written = b""
        self._notes: dict[Path, _Note] = {}
        self._losses = self._last_losses = 0
        # While an operator accepts a loss: the signs of it, which then stop nothing.
        self._signs: list[str] | None = None
        # The head of this process's last commit.
        self.last = _NOWHERE
        self.has_stopped = False

    def read_notes(self) -> bool:
        """Read the files, under the log's lock. True if another process has written one."""
        if self.has_stopped:
            raise rewound(self._log, self.last)
        self._notes = {}
        for path, file in self._open().items():
            try:
                data = platforms.read_at(file, _FILE_BYTES, 0)
                if data != self._written and (note := _Note.decode(data)):
                    self._notes[path] = note
            except (OSError, ValueError):
                continue
        return bool(self._notes)

    def question(self, *, has_marks: bool = True) -> tuple[str, list[int]]:
        """A query for `check`, to be run under the log's lock."""
        self.read_notes()
        seqs = [self.last.seq, *(note.position.seq for note in self._notes.values())]
        return f"SELECT {_LAST_LOSS if has_marks else 'NULL'}" + f", {_HASH_AT}" * len(seqs), seqs

    def check(self, transaction: Transaction, answer: Sequence[Any]) -> None:
        last_loss, own, *others = answer
        self._losses = _number_of(last_loss)
        # An archived record cannot be compared, so any loss since then may have been its own.
        is_in_doubt = own is None and self.last.seq and self._losses != self._last_losses
        if is_in_doubt or self.last.is_lost(own, transaction.seq):
            self.has_stopped = True
            _log.error("%s", rewound(self._log, self.last))
            raise rewound(self._log, self.last)
        for (path, note), stored in zip(self._notes.items(), others, strict=True):
            if note.losses >= self._losses and note.position.is_lost(stored, transaction.seq):
                self.suspect(note.sign(path))

    def signs(self, read: Callable[[], AbstractContextManager[View]]) -> list[str]:
        """What `check` would find in the files. This takes no lock, and changes nothing."""
        notes = {}
        for path in (folder / self._name for folder in self._folders):
            with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
                notes[path] = _Note.decode(file.read(_FILE_BYTES))
        with read() as view:  # only now, so that it has every commit that was noted
            losses = _number_of(view.db.execute(f"SELECT {_LAST_LOSS}").fetchone()[0])
            return [
                note.sign(path)
                for path, note in notes.items()
                if note and note.losses >= losses and lost_among(view, [note.position])
            ]

    def suspect(self, sign: str) -> None:
        if self._signs is None:
            raise LogUnavailable(
                f"The log {self._log} may have lost its last calls, which would then run again: "
                f"{sign}. Put the newer log back; or check with the other side what ran, and run "
                "`wal-gateway accept-loss`."
            )
        if sign not in self._signs:
            self._signs.append(sign)

    def note(self, transaction: Transaction) -> None:
        """The commit has landed."""
        self.last, self._last_losses = Position.of(transaction), self._losses
        self._written = _Note(self.last, self._losses).encode()
        for file in self._open().values():
            with contextlib.suppress(OSError):
                platforms.write_at(file, self._written, 0)

    def expect_loss(self) -> None:
        """Let commits by, for `accept`."""
        self._signs = []

    def accept(self, transaction: Transaction, by: str, reason: bytes | None) -> LossAccepted:
        assert self._signs is not None
        self._losses = 1 + max([self._losses, *(note.losses for note in self._notes.values())])
        accepted = LossAccepted(by, self._losses, self._signs)
        transaction.append(accepted, payload=reason)
        return accepted

    def mark_backup(self, folder: Path, view: View) -> None:
        """Have the copy in `folder`, which `view` reads, take no calls until a loss is accepted."""
        (last_loss,) = view.db.execute(f"SELECT {_LAST_LOSS}").fetchone()
        (folder / self._name).write_bytes(_Note(_BACKUP, _number_of(last_loss)).encode())

    def close(self) -> None:
        files, self._files = self._files or {}, None
        for file in files.values():
            os.close(file)

    __del__ = close

    def _open(self) -> dict[Path, int]:
        if self._files is None:
            opened = {path: _open(path) for path in (each / self._name for each in self._folders)}
            self._files = {path: file for path, file in opened.items() if file is not None}
        return self._files


def _number_of(mark: str | None) -> int:
    return int(mark.removeprefix(LOSS)) if mark else 0


def _open(path: Path) -> int | None:
    """A place that cannot be written, as a mounted secret, is read if it can be."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    for flags in (os.O_RDWR | os.O_CREAT, os.O_RDONLY):
        with contextlib.suppress(OSError):
            return platforms.open_plain_file(path, flags)
    return None
