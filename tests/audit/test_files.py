"""Files as people really save them, and the commands that read them."""

import codecs
import gzip
import io
import json
import os

import pytest
from sample_log import check, export_of, with_byte, with_field
from support import cli, cli_json

from wal_gateway.audit import offline
from wal_gateway.audit.checkpoint_files import read_checkpoint, read_verifiers
from wal_gateway.audit.problems import Problem
from wal_gateway.errors import GatewayError
from wal_gateway.queries.index.operations import prove

HARMLESS = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "BOM": lambda data: codecs.BOM_UTF8 + data,
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "no blank line": lambda data: data.replace(b"\n\n", b"\n"),
    "no last newline": bytes.rstrip,
    "indented": lambda data: data.replace(b"\n", b" \n\t"),
}
UNREADABLE = {"UTF-16": lambda data: data.decode().encode("utf-16"), "gzip": gzip.compress}


class Endless(io.RawIOBase):
    def __init__(self, start):
        self.start, self.given = start, 0

    def read(self, size):
        self.given += size
        data, self.start = self.start.ljust(size, b"x"), b""
        return data


@pytest.mark.parametrize("way", HARMLESS)
def test_harmless_ways_of_saving_change_nothing(sealed, tmp_path, way, monkeypatch):
    monkeypatch.setattr(offline, "_BLOCK_BYTES", 101)
    save, keys = HARMLESS[way], [sealed.key]
    (tmp_path / "key").write_bytes(save(f"{sealed.key}\n".encode()))
    assert read_verifiers(str(tmp_path / "key")) == keys
    assert read_checkpoint(io.BytesIO(save(sealed.late.note.encode())), "file") == sealed.late
    bundle = json.dumps(sealed.log.do(prove, 5), indent=1, sort_keys=True).encode()
    for data in (export_of(sealed.lines), bundle):
        assert check(save(data), sealed.late, keys=keys) == check(data, sealed.late, keys=keys)


@pytest.mark.parametrize("cause", UNREADABLE)
def test_other_ways_are_named_and_are_no_finding(sealed, cause):
    with pytest.raises(GatewayError, match=cause) as caught:
        check(UNREADABLE[cause](export_of(sealed.lines)))
    assert not isinstance(caught.value, Problem)
    with pytest.raises(GatewayError, match=cause):
        read_checkpoint(io.BytesIO(UNREADABLE[cause](sealed.late.note.encode())), "file")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_reformatted_export_is_named(sealed, indent):
    lines = [json.dumps(json.loads(line), indent=indent).encode() for line in sealed.lines]
    with pytest.raises(GatewayError, match="reformatted"):
        check(export_of(lines))


def test_an_empty_export_does_not_pass():
    with pytest.raises(GatewayError, match="is empty"):
        check(b"\n")


def test_newer_formats_are_refused_by_name(sealed):
    with pytest.raises(GatewayError, match="schema_version 3"):
        check(export_of(with_field(sealed.lines[:4], 4, schema_version=3)))
    with pytest.raises(GatewayError, match="bundle_version 2"):
        check({"bundle_version": 2}, keys=[sealed.key])


@pytest.mark.parametrize(("start", "mebibytes"), [(b"{", 16), (b'{"bundle_version":"', 128)])
def test_reading_stops_at_the_limit(sealed, start, mebibytes):
    file = Endless(start)
    with pytest.raises(GatewayError, match=f"than {mebibytes} MiB"):
        offline.verify_file(file, "file", [sealed.late], [sealed.key])
    assert file.given < (mebibytes + 1) << 20


@pytest.mark.parametrize(
    "given", ["missing.pub", "PRIVATE+KEY+name+c74f20a3+" + "A" * 44, "\udcff"]
)
def test_what_is_no_verifier_key_is_refused_and_not_repeated(given):
    with pytest.raises(GatewayError, match="neither a file nor a verifier key") as caught:
        read_verifiers(given)
    assert given not in str(caught.value)


def test_half_of_what_is_needed_is_refused(sealed):
    export = export_of(sealed.lines)
    with pytest.raises(GatewayError, match="with --public-key"):
        check(export, sealed.late)
    with pytest.raises(GatewayError, match="with --public-key"):
        check(sealed.log.do(prove, 5))
    with pytest.raises(GatewayError, match="with --checkpoint"):
        check(export, keys=[sealed.key])


def test_a_pipe_is_verified_where_there_is_no_log(sealed, tmp_path):
    (tmp_path / "note").write_bytes(sealed.late.note.encode())
    options = {"cwd": tmp_path, "input": export_of(sealed.lines).decode()}
    assert "Not proved: that the tail was not cut" in cli("verify", "-", **options).stdout
    arguments = ("verify", "-", "--checkpoint", "note", "--public-key", sealed.key)
    assert cli_json(*arguments, **options)["covered"] == sealed.late.size
    found = cli_json(*arguments, cwd=tmp_path, input=sealed.lines[0].decode(), expect=1)
    assert (found["ok"], found["seq"], found["last_seq"]) == (False, 2, sealed.late.size)
    assert os.listdir(tmp_path) == ["note"]


def test_the_command_names_a_first_record_that_does_not_open(sealed, log):
    found = cli_json("verify", cwd=log.folder)
    assert (found["ok"], found["records"], found["payloads_checked"]) == (
        True,
        len(sealed.lines),
        True,
    )
    log.sql("UPDATE records SET body = ? WHERE seq = 1", with_byte(sealed.lines[0], 0, 0))
    assert cli_json("verify", cwd=log.folder, expect=1)["seq"] == 1


def test_a_time_that_is_no_age_or_is_to_come_erases_nothing(log, command):
    slips = {"30": "an age such as", "2999-01-01": "in the future", "6m": "months", "6M": "months"}
    for age, cause in slips.items():
        assert cause in command("erase", "--older-than", age, "--log", log.wal, expect=2)


def test_a_second_run_or_principal_to_erase_is_not_dropped(log, command):
    for option in ("--run", "--principal"):
        said = command("erase", option, "a", option, "b", "--log", log.wal, expect=2)
        assert f"takes one {option}" in said


def test_a_hold_says_that_a_second_reason_is_not_kept(log, command):
    said = [command("hold", "ticket-anna", "--reason", why, "--log", log.wal) for why in "ab"]
    assert ["not recorded" in each for each in said] == [False, True]


def test_copies_go_to_no_place_that_is_a_slip(log, command):
    for place in ("", "s3:/bucket/copies"):
        said = command("checkpoint", "--copy-to", place, "--log", log.wal, expect=2)
        assert "Copies go to a folder" in said
