"""The manual is true: its examples run, its links resolve and its references are whole."""

import inspect
import json
import os
import re
from decimal import Decimal

import attrs
import pytest
import typer
from docs.pages import BLOCK, page, run_examples
from support import ROOT

import wal_gateway
from wal_gateway.cli.app import app
from wal_gateway.gateway.current import CurrentCall
from wal_gateway.records import kinds, record, values
from wal_gateway.records.keys import Keys, Secrets
from wal_gateway.records.values.tags import SCALARS

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "docs/getting-started.md",
        "docs/recovery.md",
        "docs/errors.md",
        "docs/api.md",
        "docs/records.md",
        pytest.param("docs/facts.md", marks=pytest.mark.extended),
        pytest.param("docs/unattended.md", marks=pytest.mark.extended),
        pytest.param("docs/approvals.md", marks=pytest.mark.extended),
        pytest.param("docs/approvers.md", marks=pytest.mark.extended),
        pytest.param("docs/policy-tools.md", marks=pytest.mark.extended),
        pytest.param("docs/history.md", marks=pytest.mark.extended),
        pytest.param("docs/events.md", marks=pytest.mark.extended),
        pytest.param("docs/metrics.md", marks=pytest.mark.extended),
        pytest.param("docs/incident.md", marks=pytest.mark.extended),
    ],
)
def test_a_pages_examples_run(name, tmp_path):
    run_examples((ROOT / name).read_text(), tmp_path)


def anchors(path):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_relative_links_resolve(path):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", path.read_text()))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = (path.parent / file).resolve() if file else path
        is_there = target.exists() and target.is_relative_to(ROOT.resolve())
        if not is_there or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_pages_that_the_source_names_exist():
    sources = "".join(path.read_text() for path in (ROOT / "wal_gateway").rglob("*.py"))
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", sources))
    missing = sorted(name for name in named if not (ROOT / name).exists())
    assert not missing, " ".join(missing)


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+\.py)`", page("architecture.md"))
    assert named
    assert [name for name in named if not (ROOT / "wal_gateway" / name).exists()] == []


def test_every_public_name_option_and_command_is_in_the_reference():
    gateway = wal_gateway.Gateway
    names = {*wal_gateway.__all__, *typer.main.get_command(app).commands}
    for holder in (gateway(), gateway().run(), wal_gateway.Action, CurrentCall):
        names.update(dir(holder))
    for _, method in inspect.getmembers(gateway, inspect.isroutine):
        if not method.__name__.startswith("_") or method is gateway.__init__:
            names.update(inspect.signature(method).parameters)
    written = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", page("api.md")))))
    missing = sorted(name for name in names - written if not name.startswith("_"))
    assert not missing, " ".join(missing)


def test_every_kind_is_documented_with_its_fields_in_order():
    table = page("records.md").partition("## Kinds")[2].partition("## Values")[0]
    rows = re.findall(r"^\| `(\w+\.\w+)` \|(.*?)\|", table, re.MULTILINE)
    assert {kind: re.findall(r"`(.+?)`", fields) for kind, fields in rows} == {
        kind: [f.name + ("" if f.default is attrs.NOTHING else "?") for f in attrs.fields(body)]
        for kind, body in kinds.BODY_TYPES.items()
    }


def test_every_scalar_tag_is_documented():
    assert [tag for tag in SCALARS if f"`{tag}`" not in page("records.md")] == []


def test_the_worked_example_is_what_the_code_writes(monkeypatch):
    text = page("records.md")
    secrets = Secrets(b"\x11" * 32, {1: b"\x22" * 32}, 1, bytes(32))
    keys = Keys("0123456789abcdef" * 2, secrets, lambda: secrets)
    bodies = [
        kinds.LogCreated(keys.log_id, keys.check),
        kinds.OwnerOpened("a1b2c3d4e5f60718", 4242, "bücher"),
    ]
    lines = re.findall(r'^\{"schema_version".*', text, re.MULTILINE)
    prev = record.NO_PREVIOUS
    for seq, (body, line) in enumerate(zip(bodies, lines, strict=True), 1):
        now = json.loads(line)["ts_monotonic"]
        raw = record.encode(body, seq, prev, now, now // 1000, None, None).raw
        assert raw.decode() == line
        prev = record.leaf_hash(raw)

    tree = values.to_tree({"order_id": "A-17", "amount": Decimal("20.50")})
    assert f"canonical = {values.canonical(tree)!r}" in text
    assert f'args_hash = "{keys.digest(values.canonical(tree))}"' in text
    with monkeypatch.context() as patch:
        patch.setattr(os, "urandom", lambda size: b"\x44" * size)
        sealed = keys.seal(5, values.dump(tree))
    assert f"fromhex({sealed.hex()})" in re.sub(r'[\s"]', "", text)
