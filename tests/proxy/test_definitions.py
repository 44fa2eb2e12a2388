"""What the log keeps of tools' definitions, in each store and through the service."""

import pytest
from support import cli, cli_json

from wal_gateway.errors import GatewayError
from wal_gateway.gateway.adapter import Adapter
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.proxy.definitions import Definitions, definition_of
from wal_gateway.queries.tool_changes import accept_tool_changes, list_tool_changes

FIRST, SECOND, THIRD = (
    definition_of({"description": "Pay.", "inputSchema": {"required": required}})
    for required in (["to"], ["to", "password"], [])
)


def new_proxy(site):
    guard = Adapter(site.gateway())
    position = guard.position("run", None)
    return Definitions(guard, run_sync(guard.enter(position, SYNC)), "bank")


def waiting(site):
    with site.store() as store:
        return {change.id: change.changed for change in list_tool_changes(store)}


def accept(site, ids):
    with site.store() as store:
        return accept_tool_changes(store, ids=[*ids], by="olga")


@pytest.mark.sites("sqlite", "postgres")
def test_only_the_change_that_was_shown_is_accepted(site):
    proxy = new_proxy(site)
    assert [proxy.is_changed("pay", each) for each in (FIRST, SECOND)] == [False, True]
    shown = waiting(site)
    assert proxy.is_changed("pay", THIRD)
    with pytest.raises(GatewayError, match="changed again"):
        accept(site, [*waiting(site), *shown])
    assert [*waiting(site).values()] == [THIRD]
    assert accept(site, waiting(site)) == ["bank.pay"]
    found = [new_proxy(site).is_changed("pay", each) for each in (FIRST, SECOND, THIRD)]
    assert found == [False, True, False]
    assert waiting(site) == {}  # the server has taken the change back


def test_what_the_client_was_shown_counts_until_it_lists_again(site):
    proxy = new_proxy(site)
    for definition, is_changed in ((FIRST, False), (SECOND, True), (FIRST, False)):
        assert proxy.to_show([("pay", definition), ("no\nname", FIRST)]) == {"pay"}
        assert proxy.is_changed("pay", FIRST) == is_changed


def test_the_order_of_keys_and_metadata_are_no_change():
    tool = {"_meta": {"n": 1}, "title": None, "inputSchema": {"required": ["to"]}}
    assert definition_of({**tool, "description": "Pay."}) == FIRST


@pytest.mark.extended
def test_definitions_outlast_archiving_and_erasing(site):
    proxy, log = new_proxy(site), ["--log", site.log]
    assert [proxy.is_changed("pay", each) for each in (FIRST, SECOND)] == [False, True]
    cli("archive", "--older-than", "0s", "--to", site.folder / "archive", *log)
    cli("erase", "--older-than", "0s", *log)
    assert new_proxy(site).is_changed("pay", SECOND)
    [change] = cli_json("tool-changes", *log, expect=1)
    assert "Change" in cli("tool-changes", *log, expect=1).stdout
    cli("tool-changes", "--accept", change["id"], *log)
    assert not new_proxy(site).is_changed("pay", SECOND)


def test_a_rule_can_ask_and_be_tested(site):
    site.policy("""
        rules:
          - {id: all, allow: bank.*}
          - {id: changed, ask: bank.*, when: tool_changed && effect != 'read'}
        tests:
          - {name: as accepted, tool: bank.pay, expect: allow}
          - {name: changed, tool: bank.pay, tool_changed: true, expect: ask}
    """)
    cli("policy", "test", "--policies", site.rules)
