"""What only a user of Windows meets."""

import subprocess
import sys

import pytest
from docs.pages import BLOCK, page, run
from support import cli, cli_json

from wal_gateway import Gateway, GatewayError, LogUnavailable, OutcomeUnknown
from wal_gateway.cli.options import parse_json


def test_the_first_tutorials_agent_crashes(tmp_path):
    policy, agent, *_ = (block[3] for block in BLOCK.finditer(page("getting-started.md")))
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/policy.yaml").write_text(policy)
    run([sys.executable, "-c", agent, "C-9", "30", "--crash"], tmp_path, status=137)
    assert "started_unknown" in cli("log", "--log", tmp_path / "wal").stdout


def test_the_advice_on_quoting_json_works_in_cmd():
    with pytest.raises(GatewayError) as refused:
        parse_json("'{id:", "--result")
    advised = str(refused.value).partition("in cmd ")[2].removesuffix(".")
    line = f'"{sys.executable}" -S -c "import sys; print(sys.argv[1])" {advised}'
    arrived = subprocess.run(line, shell=True, capture_output=True, text=True).stdout
    assert parse_json(arrived, "--result") == {"id": 7}


def test_a_commands_output_is_utf_8_whatever_the_code_page(site):
    site.log = site.folder / "日本語 #1 100%"
    with site.gateway() as gateway, gateway.run():
        gateway.tool("pay", target="{to}")(lambda to: None)("Łódź 東京")
    assert "Łódź 東京" in cli("log", "--log", site.log, process=True).stdout


@pytest.mark.parametrize("prefix", ["", "file:///"])
def test_an_archives_place_may_have_a_drive_and_slashes(make_shop, prefix):
    shop = make_shop()
    shop.place = prefix + (shop.folder / "cold").as_posix()
    shop.refund("ticket", "A")
    shop.archive()
    assert list(shop.folder.glob("cold/*/*.zst"))
    cli_json("verify", *shop.options)


def test_a_unix_socket_is_refused_with_what_to_use():
    with pytest.raises(LogUnavailable, match="--listen"):
        Gateway.connect("unix:service.sock", "made-up")


@pytest.mark.parametrize(
    "error",
    [subprocess.CalledProcessError(0xC000_013A, "deploy"), OSError(None, "gone", None, 64)],
    ids=["a child ended by Ctrl-C", "a share that has gone"],
)
def test_windowss_own_interruptions_leave_an_outcome_unknown(site, error):
    gateway = site.gateway()

    @gateway.tool
    def deploy():
        raise error

    with gateway.run(), pytest.raises((type(error), OutcomeUnknown)):
        deploy()
    assert [action.outcome for action in gateway.actions()] == ["unknown"]
