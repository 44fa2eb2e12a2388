"""A small real log, and the ways of tampering with one."""

import contextlib
import io
import json
import shutil
import sqlite3

import attrs
from support import ALLOW_ALL, write_policy

from wal_gateway import Gateway
from wal_gateway.audit.checkpoints import make_checkpoint, verifier_key
from wal_gateway.audit.offline import verify_file
from wal_gateway.audit.signed_notes import Checkpoint, Verifier
from wal_gateway.audit.verify import verify
from wal_gateway.records.record import NO_PREVIOUS, compact_json, leaf_hash
from wal_gateway.store import Store


@attrs.define
class Log:
    folder: object

    @property
    def wal(self):
        return self.folder / "wal"

    @contextlib.contextmanager
    def paying(self, run_id):
        policy = write_policy(self.folder / "policy.yaml", ALLOW_ALL)
        with Gateway(self.wal, policy) as gateway:

            @gateway.tool("pay", key="{order}", secret=["pin"])
            def pay(order: str, amount: float, pin: str | None = None) -> dict:
                return {"receipt": f"for {order}"}

            @gateway.tool("refund", key="{order}")
            def refund(order: str, amount: float = 20.5) -> dict:
                return {"receipt": f"for {order}"}

            refund.pay = pay
            with gateway.run(run_id, principal="support"):
                yield refund

    def refund(self, run_id, *orders):
        with self.paying(run_id) as refund:
            return [refund(order) for order in orders]

    def do(self, function, *arguments, **options):
        with Store(self.wal) as store:
            return function(store, *arguments, **options)

    def checkpoint(self, **options):
        return Checkpoint.parse(self.do(make_checkpoint, **options).note)

    @property
    def key(self):
        return Verifier.parse(self.do(verifier_key))

    def verify(self, *checkpoints, key=None):
        verifiers = [key or self.key] if checkpoints else []
        return self.do(verify, checkpoints=checkpoints, verifiers=verifiers)

    def sql(self, query, *parameters, file="log.db"):
        with contextlib.closing(sqlite3.connect(self.wal / file)) as db, db:
            return db.execute(query, parameters).fetchall()

    @property
    def lines(self):
        return [raw for (raw,) in self.sql("SELECT body FROM records ORDER BY seq")]

    def replace(self, lines):
        """As one who can write the database would, with each stored hash made to fit."""
        rows = [(seq, _action_of(raw), leaf_hash(raw), raw) for seq, raw in enumerate(lines, 1)]
        with contextlib.closing(sqlite3.connect(self.wal / "log.db")) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("DELETE FROM records")
            db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)

    def copy(self, folder):
        shutil.rmtree(folder / "wal", ignore_errors=True)
        shutil.copytree(self.wal, folder / "wal")
        return Log(folder)


def _action_of(raw):
    try:
        found = json.loads(raw)["action_id"]
    except (ValueError, KeyError, TypeError):
        return None
    return found if isinstance(found, int) and abs(found) < 2**63 else None


def export_of(lines):
    return b"".join(line + b"\n" for line in lines)


def check(data, *checkpoints, keys=()):
    data = json.dumps(data).encode() if isinstance(data, dict) else data
    return verify_file(io.BytesIO(data), "the file", checkpoints, keys)


def rechained(lines):
    head, forged = NO_PREVIOUS, []
    for seq, line in enumerate(lines, 1):
        forged.append(compact_json({**json.loads(line), "seq": seq, "prev": head.hex()}).encode())
        head = leaf_hash(forged[-1])
    return forged


def with_field(lines, seq, **fields):
    edited = compact_json({**json.loads(lines[seq - 1]), **fields}).encode()
    return [*lines[: seq - 1], edited, *lines[seq:]]


def with_byte(data, place, byte):
    return data[:place] + bytes([byte]) + data[place + 1 :]
