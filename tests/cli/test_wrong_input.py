"""Commands that are given something near to what they take."""

import subprocess

import pytest
from support import cli


@pytest.fixture
def log(site):
    gateway = site.gateway()
    gateway.tool("pay", timeout=30.0, settle_after=5.0)(lambda n: n)(1)
    gateway.close()
    return ["--log", site.log]


def through_jq(text, *options):
    return subprocess.check_output(["jq", *options, "."], input=text, text=True)


@pytest.mark.needs("jq")
@pytest.mark.parametrize("options", [["-c"], [], ["-cS"], ["-s"], ["--tab"]], ids=str)
def test_an_export_that_went_through_jq_is_named(site, log, options):
    with site.gateway().run("café"):
        pass
    export = cli("export", *log).stdout
    assert "reformatted" in cli("verify", "-", input=through_jq(export, *options), expect=2).stderr


def test_a_rewritten_number_is_told_from_a_changed_one(log):
    export = cli("export", *log).stdout
    assert ":30.0" in export
    rewritten = cli("verify", "-", input=export.replace(":30.0", ":30"), expect=2)
    assert "reformatted" in rewritten.stderr
    changed = cli("verify", "-", input=export.replace(":30.0", ":31"), expect=1)
    assert "is bad" in changed.stdout + changed.stderr


@pytest.mark.needs("jq")
def test_an_empty_or_fenced_file_is_named(site, log):
    cli("checkpoint", *log)
    key = ["--public-key", cli("keys", "public", *log).stdout.strip()]
    bundle = cli("prove", site.records("tool.intent")[0]["seq"], *log).stdout
    cli("verify", "-", *key, input=through_jq(bundle, "-cS"))
    for text, says in {
        "": "is empty",
        "\ufeff\r\n": "is empty",
        f"```json\n{bundle}```\n": "Markdown fence",
        f"Here it is:\r\n\r\n~~~\r\n{bundle}~~~": "Markdown fence",
    }.items():
        assert says in cli("verify", "-", *key, input=text, expect=2).stderr


@pytest.mark.parametrize("words", [["12"], ["#12"], ["12", "--release"]], ids=" ".join)
def test_hold_with_an_actions_id_points_to_status(log, words):
    said = cli("hold", *words, *log, expect=2).stderr
    assert "`wal-gateway status`" in said and "`wal-gateway show 12`" in said


@pytest.mark.parametrize(
    "words", ["", "status", "log --since", "status --keys", "init", "backup", "recover --app"]
)
def test_a_url_in_the_wrong_place_is_not_echoed(tmp_path, words):
    for url in ("postgresql://ann:hunter2@127.0.0.1/db", "slack://hunter2/\\", "http://h/hunter2"):
        done = cli(*words.split(), url, cwd=tmp_path, expect=2)
        assert done.stderr and "hunter2" not in done.stdout + done.stderr
    assert not any(tmp_path.iterdir())


def test_a_url_that_can_hold_no_secret_is_named():
    assert "http://127.0.0.1:8470" in cli("status", "http://127.0.0.1:8470", expect=2).stderr
