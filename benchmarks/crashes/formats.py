"""For each parser: how to make an input from a real sample, and how the product reads one."""

import contextlib
import io
import json
import random
import re
import shutil
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from ruamel.yaml import YAML
from support import ROOT

from wal_gateway import Gateway, GatewayError, Journal
from wal_gateway.audit.archive_check import verify_folder
from wal_gateway.audit.checkpoint_files import read_checkpoint
from wal_gateway.audit.checkpoints import make_checkpoint, verifier_key
from wal_gateway.audit.offline import verify_file
from wal_gateway.audit.signed_notes import Verifier, open_note
from wal_gateway.audit.verify import verify
from wal_gateway.gateway.json_schemas import argument_types
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.observe.journal import CURRENT
from wal_gateway.observe.replay import replay
from wal_gateway.policy import load_policy
from wal_gateway.policy_tools.test_runner import run_tests
from wal_gateway.proxy import ambiguity, jsonrpc
from wal_gateway.queries.index.operations import archive, erase, prove
from wal_gateway.records.record import leaf_hash
from wal_gateway.retention.erase import Selection
from wal_gateway.service.tokens import TokenRequest, Tokens
from wal_gateway.store import Store
from wal_gateway.store.archive import segments
from wal_gateway.store.keyfile import read_keys

from . import shop
from .mutations import of_bytes, of_json
from .places import Place

OUR_ERRORS = (GatewayError, jsonrpc.InvalidMessage)

_SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "edits": {"type": "array", "items": {"$ref": "#/$defs/edit"}},
        "mode": {"anyOf": [{"type": ["integer", "null"]}, {"enum": ["a", "b"]}]},
    },
    "$defs": {"edit": {"type": "object", "additionalProperties": {"type": "number"}}},
}
_CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {
        "name": "edit",
        "arguments": {"path": "a.txt", "edits": [{"line": 1.5}], "mode": None},
        "_meta": {ambiguity.CALL_ID: "c1"},
    },
}
_BATCH = [
    {"jsonrpc": "2.0", "id": "a", "method": "ping"},
    {"jsonrpc": "2.0", "id": 2, "result": {}},
]

Make = Callable[[random.Random], bytes]
Read = Callable[[bytes], object]


class Formats:
    def __init__(self, place: Place) -> None:
        self._folder, self._log = place.folder, place.log
        self._make_samples(place)
        self.all: dict[str, tuple[Make, Read]] = {
            "rule files": (self._rule_file, self._read_rule_file),
            "exports": (self._export, self._read_export),
            "stored records": (self._export, self._read_as_stored),
            "journals": (self._journal, lambda data: replay(self._saved(data))),
            "archives": (self._segment, self._read_segment),
            "archived payloads": (self._payload_file, segments.unpack_payloads),
            "bundles": (lambda chance: of_json(self._bundle, chance), self._read_bundle),
            "checkpoints": (lambda chance: of_bytes(self._note, chance), self._read_checkpoint),
            "key files": (lambda chance: of_json(self._keys, chance), self._read_keys),
            "tokens": (self._token, self._read_token),
            "proxy messages": (self._message, self._read_message),
            "tools' schemas": (self._schema, self._read_schema),
        }

    def _make_samples(self, place: Place) -> None:
        journal = Journal(place.folder / "journal")
        with Gateway(place.log, place.rules, providers={"safe": shop.safe}, journal=journal) as g:
            calm = shop.Shop(g, place.ledger, None, is_async=False)
            with g.run("run", "agent") as run:
                run.add_context("page", "text", source="web")
                for tool in ("pay", "pay", "ship", "wire"):
                    calm.call(tool, "0/1", "run")
                shop.approve(g, place.ledger, g.actions()[-1])
                with contextlib.suppress(TimeoutError):
                    g.tool("hang")(_time_out)()
                shop.settle(g, place.ledger, g.actions()[-1])
            g.rollback("run")
        self._events = (journal.folder / CURRENT).read_bytes().splitlines()
        self._keys = (place.log / "keys.json").read_bytes()
        with place.store() as store:
            self._tokens = tokens = Tokens(store)
            order = TokenRequest("agent", principals=["agent"], tools=["pay"])
            issue = store.transact(lambda t: tokens.issue(t, order, "harness"), SYNC)
            self._issued = run_sync(issue).token
            note = make_checkpoint(store).note
            self._note, self._verifier = note.encode(), Verifier.parse(verifier_key(store))
            bundle = prove(store, place.ledger.read().entries[1].action, None, True, None, note)
            self._bundle = json.dumps(bundle).encode()
        copy = shutil.copytree(place.log, place.folder / "archived")
        with Store(copy) as store:
            archive(store, str(place.folder / "archive"), time.time_ns() // 1000, "harness")
            self._payloads = next(place.folder.glob("archive/*/*.payloads-*")).read_bytes()
            self._packed = next(place.folder.glob("archive/*/*.zst")).read_bytes()
            erase(store, Selection(run="run"), "harness")
            with store.read() as view:
                last = view.last_seq()
            self._records = [raw for batch in store.batches_after(0, last) for _, raw in batch]
        pages = "".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
        blocks = re.findall(r"^```yaml\n(.*?)^```", pages, re.DOTALL | re.MULTILINE)
        self._rule_files = [
            text if "version:" in text else f"version: 1\n{text}" for text in blocks
        ]

    def _saved(self, data: bytes, name: str = "input") -> Path:
        path = self._folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        return path

    def _rule_file(self, chance: random.Random) -> bytes:
        text = chance.choice(self._rule_files)
        if chance.random() < 0.4:
            return of_bytes(text.encode(), chance)
        return of_json(
            json.dumps(YAML(typ="safe", pure=True).load(text), default=str).encode(), chance
        )

    def _read_rule_file(self, data: bytes) -> None:
        run_tests(load_policy(self._saved(data, "rules.yaml")))

    def _forged(self, records: list[bytes], chance: random.Random) -> list[bytes]:
        """One record is changed, and those after it are linked to it again."""
        place = chance.randrange(len(records))
        forged = [*records[:place], of_json(records[place], chance)]
        for raw in records[place + 1 :]:
            link = b'"prev":"%s"' % leaf_hash(forged[-1]).hex().encode()
            forged.append(re.sub(rb'"prev":"\w+"', link, raw, count=1))
        return forged

    def _export(self, chance: random.Random) -> bytes:
        return b"\n".join([*self._forged(self._records, chance), b""])

    def _read_export(self, data: bytes) -> None:
        with contextlib.suppress(GatewayError):
            replay(self._saved(data))
        verify_file(io.BytesIO(data), "the export")

    def _read_as_stored(self, data: bytes) -> None:
        folder = self._folder / "altered"
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self._log, folder)
        with contextlib.closing(sqlite3.connect(folder / "log.db")) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            rows = ((leaf_hash(raw), raw, seq) for seq, raw in enumerate(data.split(b"\n"), 1))
            db.executemany("UPDATE records SET hash = ?, body = ? WHERE seq = ?", rows)
        with contextlib.suppress(GatewayError):
            replay(folder)
        with Store(folder) as store:
            verify(store)

    def _journal(self, chance: random.Random) -> bytes:
        events = list(self._events)
        place = chance.randrange(len(events))
        events[place] = of_json(events[place], chance)
        return b"\n".join([*events, b""])

    def _segment(self, chance: random.Random) -> bytes:
        header, records = segments.unpack_records(self._packed)
        way = chance.random()
        if way < 0.3:
            return of_bytes(self._packed, chance)
        if way < 0.5:
            text = of_json(json.dumps(header).encode(), chance)
            rest = self._packed[8 + int.from_bytes(self._packed[4:8], "little") :]
            return segments.MAGIC + len(text).to_bytes(4, "little") + text + rest
        records = self._forged(records, chance)
        return segments.pack_records({**header, "head": leaf_hash(records[-1]).hex()}, records)

    def _read_segment(self, data: bytes) -> None:
        verify_folder(self._saved(data, f"segments/{segments.records_file('one')}").parent)

    def _payload_file(self, chance: random.Random) -> bytes:
        header, _, rest = self._payloads.partition(b"\n")
        if chance.random() < 0.5:
            return of_bytes(self._payloads, chance)
        return of_json(header.replace(b"[]", b"[[2,3]]"), chance) + b"\n" + rest

    def _read_bundle(self, data: bytes) -> None:
        verify_file(io.BytesIO(data), "the bundle", [], [self._verifier])

    def _read_checkpoint(self, data: bytes) -> None:
        text = open_note(read_checkpoint(io.BytesIO(data), "it").note, [self._verifier])
        assert self._note.decode().startswith(text), "an altered checkpoint was accepted"

    def _read_keys(self, data: bytes) -> None:
        read_keys(self._saved(data), "log").seal(1, b"")

    def _token(self, chance: random.Random) -> bytes:
        from jwt.utils import base64url_decode, base64url_encode

        parts, place = self._issued.encode().split(b"."), chance.randrange(3)
        if place == 2:
            return of_bytes(self._issued.encode(), chance)
        parts[place] = base64url_encode(of_json(base64url_decode(parts[place]), chance))
        return b".".join(parts)

    def _read_token(self, data: bytes) -> None:
        grant = self._tokens.read(data.decode("latin-1"))
        assert grant == self._tokens.read(self._issued), "an altered token was accepted"

    def _message(self, chance: random.Random) -> bytes:
        return of_json(json.dumps(chance.choice([_CALL, _CALL, _BATCH])).encode(), chance)

    def _read_message(self, data: bytes) -> None:
        jsonrpc.load(data)
        try:
            body = jsonrpc.parse(data).body
            if jsonrpc.dig(body, "method") == jsonrpc.CALL:
                ambiguity.check_request(body)
                _check_arguments(body["params"].get("arguments") or {}, _SCHEMA)
        except jsonrpc.InvalidMessage as refused:
            jsonrpc.encode(refused.reply())
            raise

    def _schema(self, chance: random.Random) -> bytes:
        return of_json(json.dumps(_SCHEMA).encode(), chance)

    def _read_schema(self, data: bytes) -> None:
        if isinstance(schema := jsonrpc.load(data), dict):
            _check_arguments(_CALL["params"]["arguments"], schema)


def _check_arguments(arguments: dict[str, object], schema: dict[str, object]) -> None:
    with contextlib.suppress(ambiguity.Ambiguous):  # which the proxy makes a refusal of
        ambiguity.unambiguous(arguments, argument_types(schema), lambda: False)


def _time_out() -> None:
    raise TimeoutError
