"""A result or an approval goes only to the caller that is proved to own it."""

import signal

import pytest
from sample_tools import ASK_ALL, asked, cut_off, held, refunder, run_script

from wal_gateway import AlreadyDone, call_id

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", more=["served-postgres"])


def test_an_approval_is_for_identical_arguments(site):
    site.policy(ASK_ALL)
    gateway = site.gateway()

    @gateway.tool(secret="password")
    def set_password(user, password): ...

    @gateway.tool
    def wipe(limit=10): ...

    approved = [asked(set_password, "ann", "first"), asked(wipe, limit=10)]
    for action_id in approved:
        site.operator().approve(action_id, by="olga")

    assert not {asked(set_password, "ann", "second"), asked(wipe, limit=None)} & {*approved}
    set_password("ann", "first")
    wipe()


@pytest.mark.parametrize("runs", [("a", "b"), ("a", None), (None, "b"), (None, None)])
def test_another_run_cannot_spend_an_approval_of_a_call_without_arguments(site, runs):
    site.policy(ASK_ALL)
    gateway = site.gateway()
    close_account = gateway.tool("close_account")(lambda: site.ledger.add("closed"))
    with gateway.run(runs[0]) as own:
        action_id = asked(close_account)
    site.operator().approve(action_id, by="olga")

    with gateway.run(runs[1]):
        assert asked(close_account) != action_id
    assert site.ledger.entries == []
    with gateway.run(own.id), gateway.run():
        close_account()
    assert site.ledger.entries == ["closed"]


@pytest.mark.parametrize(
    ("runs", "options", "is_granted"),
    [
        ((None, None), {}, True),
        ((None, None), {"ignore": "note"}, False),
        (("a", "b"), {}, False),
        (("a", "b"), {"key": "{order}"}, True),
    ],
)
def test_when_arguments_prove_whose_an_approval_is(site, runs, options, is_granted):
    site.policy(ASK_ALL)
    gateway = site.gateway()
    refund = refunder(site, gateway, **options)
    with gateway.run(runs[0]):
        action_id = asked(refund, "A")
    site.operator().approve(action_id, by="olga")

    with gateway.run(runs[1]):
        assert refund("A") == "refunded A" if is_granted else asked(refund, "A") != action_id


@pytest.mark.parametrize("rerun", [False, True])
@pytest.mark.parametrize("runs", [("a", "b"), (None, None)])
def test_another_run_is_not_given_the_result_of_one_that_was_cut_off(site, runs, rerun):
    gateway = site.gateway()
    guest_login = refunder(site, gateway, lambda: "hunter2")
    with cut_off(gateway.run(runs[0])):
        guest_login("wifi")

    with gateway.run(runs[1], rerun=rerun):
        for _ in range(1 if rerun else 2):
            with call_id("c1"):
                error = held(AlreadyDone, guest_login, "wifi")
            assert error.result is None
            assert "hunter2" not in str(error) + error.for_model
    assert rerun or "name the run" in str(error)


def test_a_result_is_not_given_for_another_secret(site):
    gateway = site.gateway()
    login = refunder(site, gateway, lambda: "ann's session", secret="note")
    with cut_off(gateway.run("a")):
        login("wifi", note="ann")

    with gateway.run("a"):
        assert held(AlreadyDone, login, "wifi", note="bob").result is None


def test_a_model_in_another_conversation_is_told_that_a_key_did_nothing_new(site):
    gateway = site.gateway()
    refund = refunder(site, gateway, key="{order}")
    with gateway.run("a"), call_id("c1"):
        refund("A")

    with gateway.run("b"):
        with call_id("c2"):
            error = held(AlreadyDone, refund, "A")
        assert refund("A") == error.result == "refunded A"
    assert "nothing new was done" in error.for_model


CLOSE_ACCOUNT = """
    @gateway.tool
    def close_account():
        print("closed")

    try:
        close_account()
    except ApprovalRequired as error:
        print(error.action_id)
"""


def test_a_script_that_is_started_again_spends_its_approval(site):
    site.policy(ASK_ALL)
    _, action_id = run_script(site, CLOSE_ACCOUNT)
    site.operator().approve(int(action_id), by="olga")

    assert run_script(site, CLOSE_ACCOUNT) == (0, "closed")


GUEST_LOGIN = """
    import socket, threading

    @gateway.tool
    def guest_login(network):
        return "hunter2"

    def handle():
        with gateway.run():
            try:
                guest_login("wifi")
            except AlreadyDone as error:
                print(error.result)
            else:
                os.kill(os.getpid(), 9)

    if sys.argv[1] == "listens":
        listener = socket.create_server(("127.0.0.1", 0))
    if sys.argv[1] == "second request":
        with gateway.run():
            pass
    if sys.argv[1] == "thread":
        thread = threading.Thread(target=handle)
        thread.start()
        thread.join()
    else:
        handle()
"""


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["script", "listens", "second request", "thread"])
def test_only_a_script_is_given_the_result_of_its_last_life(site, kind):
    assert run_script(site, GUEST_LOGIN, kind) == (-signal.SIGKILL, "")

    assert run_script(site, GUEST_LOGIN, kind) == (0, "hunter2" if kind == "script" else "None")


ACCOUNT = """
    class Account:
        @gateway.tool
        def close(self):
            print("closed", sys.argv[1])

    try:
        Account().close()
    except ApprovalRequired as error:
        print(error.action_id)
"""


@pytest.mark.slow
def test_a_script_that_is_started_for_someone_else_does_not_spend_an_approval(site):
    site.policy(ASK_ALL)
    _, action_id = run_script(site, ACCOUNT, "ann")
    site.operator().approve(int(action_id), by="olga")

    assert int(run_script(site, ACCOUNT, "bob")[1]) > int(action_id)
    assert run_script(site, ACCOUNT, "ann") == (0, "closed ann")
