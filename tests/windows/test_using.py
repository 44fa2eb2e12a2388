"""What only a user of Windows meets."""

import subprocess

import pytest
from support import cli, cli_json

from wal_gateway import Gateway, LogUnavailable, OutcomeUnknown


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
