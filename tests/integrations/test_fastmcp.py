import asyncio
import uuid

import pytest

pytest.importorskip("fastmcp")

from fastmcp import Context, FastMCP
from fastmcp.dependencies import Depends
from fastmcp.server.auth import AccessToken
from fastmcp.server.dependencies import get_access_token, get_context
from fastmcp.server.middleware import Middleware
from fastmcp.tools import Tool, ToolResult
from integrations.loops import ASK, CHARGE, KEYED, LARGE
from integrations.loops.fastmcp import After, connect
from mcp import Client
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp_types import (
    ElicitRequest,
    ElicitRequestFormParams,
    ElicitResult,
    InputRequiredResult,
    ToolAnnotations,
)
from proxy import bank
from sites import die
from support import wait_for

from wal_gateway.integrations.elicitation import FORM
from wal_gateway.integrations.fastmcp import GatewayMiddleware

MODES = pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
SITES = pytest.mark.parametrize("site", ["sqlite", "served"], indirect=True)


@pytest.fixture
def gateway(site):
    return site.gateway()


@pytest.fixture
def serve(gateway):
    def serve(*tools, **options):
        return FastMCP("shop", tools=tools, middleware=[GatewayMiddleware(gateway, **options)])

    return serve


def results(client, *calls, **options):
    async def session():
        async with client:
            return [await client.call_tool(*call, **options) for call in calls]

    return asyncio.run(session())


def texts(*given, **options):
    return [result.content[0].text for result in results(*given, **options)]


@MODES
def test_a_runs_limit_holds_from_one_request_to_the_next(site, serve, charge, mode):
    site.policy("rules: [{id: all, allow: '*'}]\nlimits: [{id: a, tools: '*', max: 1, by: run}]")
    first, second = results(connect(serve(charge), mode), CHARGE, LARGE)
    assert not first.is_error and second.is_error and len(site.ledger.entries) == 1


def test_each_session_and_each_stateless_principal_has_a_run(gateway, serve, charge):
    server = serve(charge, principal=lambda ctx: ctx.request_context.meta["who"])
    visits = [("legacy", "ann")] * 2 + [("auto", "ann")] * 2 + [("auto", "bo")]
    for mode, who in visits:
        results(connect(server, mode), CHARGE, meta={"who": who})
    runs = [action.run_id for action in gateway.actions()]
    assert runs[2] == runs[3] and len(set(runs)) == 4


@MODES
def test_only_a_clients_own_call_id_makes_a_repeat(site, serve, charge, mode):
    server, named = serve(charge), {"wal-gateway/call-id": str(uuid.uuid4())}
    first, again = results(connect(server, mode), CHARGE, CHARGE, meta=named)
    assert (again.content, again.structured_content) == (first.content, first.structured_content)
    assert len(site.ledger.entries) == 1
    for _ in range(2):  # each connection counts its request ids from the start
        results(connect(server, mode), CHARGE)
    assert len(site.ledger.entries) == 3


@MODES
def test_a_client_that_cannot_ask_gets_the_actions_id(site, gateway, serve, charge, mode):
    site.policy(ASK)
    [text], [action] = texts(connect(serve(charge), mode), CHARGE), gateway.actions()
    assert f"(action {action.id})" in text and "wal-gateway" not in text
    gateway.approve(action.id)
    assert texts(connect(serve(charge), mode), CHARGE) == ["Receipt for A-17"]


@MODES
def test_a_question_shows_no_secret_and_can_be_dismissed(site, gateway, serve, charge, mode):
    site.policy(ASK + "\ntools: [{tools: charge, secret: [order]}]")
    shown = []

    async def dismiss(context, question):
        shown.append(question.message)
        return ElicitResult(action="cancel")

    client = Client(serve(charge)._mcp_server, mode=mode, elicitation_callback=dismiss)
    assert results(client, CHARGE)[0].is_error
    assert len(shown) == 1 and "amount = 20" in shown[0] and "A-17" not in shown[0]
    assert [action.disposition for action in gateway.actions()] == ["awaiting_approval"]


@pytest.mark.parametrize("decorated", [False, True])
def test_a_tools_own_question_is_no_outcome(site, gateway, serve, decorated):
    site.policy(ASK)

    async def charge(order: str, amount: int, ctx: Context):
        if ctx.input_responses:
            return ",".join(ctx.input_responses)
        form = ElicitRequestFormParams(message="Sure?", requested_schema=FORM)
        return InputRequiredResult(input_requests={"own": ElicitRequest(params=form)})

    def person():
        assert site.records("tool.outcome") == []
        return True

    server = serve(gateway.tool(ignore="ctx")(charge) if decorated else charge)
    assert texts(connect(server, "auto", person), CHARGE) == ["own"]
    assert [action.outcome for action in gateway.actions()] == ["succeeded"]


@pytest.mark.parametrize("errors", ["failed", "unknown"])
def test_an_error_result_is_what_the_policy_says(site, gateway, serve, errors):
    site.policy(f"rules: [{{id: all, allow: '*'}}]\ntools: [{{tools: charge, errors: {errors}}}]")

    def charge(order: str, amount: int):
        return ToolResult("Declined", is_error=True)

    assert texts(connect(serve(charge), "auto"), CHARGE) == ["Declined"]
    assert [action.outcome for action in gateway.actions()] == [errors]


def test_a_cancelled_call_is_unknown(gateway, serve):
    async def scenario():
        entered = asyncio.Event()

        async def charge(order: str, amount: int):
            entered.set()
            await asyncio.sleep(60)

        async with connect(serve(charge), "legacy") as client:
            call = asyncio.create_task(client.call_tool(*CHARGE))
            await entered.wait()
            call.cancel()
            await asyncio.wait([call])
            return await client.call_tool(*CHARGE)

    assert "may or may not" in asyncio.run(scenario()).content[0].text
    assert [action.state for action in gateway.actions()] == ["started_unknown"]


def test_a_mounted_decorated_tool_is_logged_once_and_refused_plainly(site, gateway, charge, caplog):
    site.policy(KEYED.replace("allow: '*'", "allow: pay, when: args.amount < 100"))
    server = FastMCP("mall", middleware=[GatewayMiddleware(gateway)], mask_error_details=True)
    server.mount(FastMCP("shop", tools=[gateway.tool("pay")(charge)]), namespace="shop")
    calls = [("shop_charge", args) for _, args in (CHARGE, LARGE)]
    done, denied = texts(connect(server, "auto"), *calls)
    assert done == "Receipt for A-17" and "denied" in denied
    assert [action.tool for action in gateway.actions()] == ["pay", "pay"]
    assert not any(record.exc_info for record in caplog.records)


def guarded(site, *tools, before=(), **options):
    middleware = [*before, GatewayMiddleware(site.gateway(), **options)]
    return FastMCP("shop", tools=tools, middleware=middleware)


def banked(site):
    return site.ledger.path.read_text().splitlines()


@SITES
@MODES
def test_an_error_holds_the_retry_of_a_write_and_not_of_a_read(site, serve, mode):
    search = Tool.from_function(bank.search, annotations=ToolAnnotations(read_only_hint=True))
    here = {"folder": str(site.folder)}
    calls = [("pay", {**here, "order": 1})] * 3 + [("search", here)] * 2
    _, *held, _, found = texts(connect(serve(bank.pay, search), mode), *calls)
    assert all("may have taken effect" in each and "wal-gateway" not in each for each in held)
    assert found == "Found" and banked(site) == ["paid 1", "searched", "searched"]


@MODES
@pytest.mark.parametrize("decorated", [False, True])
def test_a_person_releases_a_hold_and_then_approves(site, gateway, serve, mode, decorated):
    pay, answers = ("pay", {"folder": str(site.folder), "order": 1}), [True, False, True, True]
    server = serve(gateway.tool(bank.pay) if decorated else bank.pay, approver="bo")
    site.policy(ASK)
    client = connect(server, mode, lambda: answers.pop(0))
    _, declined, paid = texts(client, pay, pay, pay)
    assert "declined" in declined and paid == "Paid" and answers == []
    assert banked(site) == ["paid 1"] * 2
    [released] = [each for each in site.records() if each.get("release")]
    assert released["release"] == "person" and "bo" in released.values()


@SITES
@MODES
def test_a_kill_then_a_reworded_retry(site, mode):
    def refund(order, reason):
        call = ("refund", {"folder": str(site.folder), "order": order, "reason": reason})
        return texts(connect(guarded(site, bank.refund), mode), call)[0]

    site.crash(lambda: refund(17, "Refund for order 17"))
    assert "may or may not" in refund(17, "Refunding #17")
    assert refund(18, "Refunding #18") == "Refunded"
    assert banked(site) == ["refunded 17", "refunded 18"]


LOGIN = ("guest_login", {"wifi": "lobby"})


@pytest.fixture
def guest_login(site):
    def guest_login(wifi: str) -> str:
        site.ledger.add(wifi)
        return f"password-{len(site.ledger.entries)}"

    return guest_login


@MODES
def test_a_call_whose_answer_was_delivered_holds_nothing_after_a_kill(site, guest_login, mode):
    async def first_life():
        async with connect(guarded(site, guest_login), mode) as client:
            await client.call_tool(*LOGIN)
            await asyncio.to_thread(wait_for, lambda: site.records("run.left"))
            die()

    site.crash(lambda: asyncio.run(first_life()))
    assert texts(connect(guarded(site, guest_login), mode), LOGIN) == ["password-2"]


@SITES
@MODES
def test_a_lost_result_goes_to_no_other_client_which_can_go_on(site, guest_login, mode):
    site.crash(lambda: texts(connect(guarded(site, guest_login, before=[After(die)]), mode), LOGIN))
    held, own = texts(connect(guarded(site, guest_login), mode), LOGIN, LOGIN)
    assert "make the same call again" in held and "password" not in held and own == "password-2"


@MODES
def test_a_model_does_not_get_past_its_users_no_by_asking_again(site, guest_login, mode):
    site.crash(lambda: texts(connect(guarded(site, guest_login, before=[After(die)]), mode), LOGIN))
    client = connect(guarded(site, guest_login), mode, iter([False, False, True]).__next__)
    *declined, own = texts(client, LOGIN, LOGIN, LOGIN)
    assert all("declined" in each for each in declined) and own == "password-2"


@SITES
@pytest.mark.parametrize("user_from", ["context", "dependency", "token"])
@pytest.mark.parametrize("tools", ["", "\ntools: [{tools: '*', key: '{reason}'}]"], ids=["", "key"])
def test_a_stateless_client_cannot_spend_anothers_approval(site, user_from, tools):
    def signed_in():
        return get_context().request_context.meta["who"]

    def with_context(reason: str, ctx: Context) -> str:
        site.ledger.add(ctx.request_context.meta["who"])
        return "Closed"

    def with_dependency(reason: str, who: str = Depends(signed_in)) -> str:
        site.ledger.add(who)
        return "Closed"

    def with_token(reason: str) -> str:
        site.ledger.add(get_access_token().client_id)
        return "Closed"

    class SignIn(Middleware):
        async def on_call_tool(self, context, call_next):
            token = AccessToken(token="made-up", client_id=signed_in(), scopes=[])
            auth_context_var.set(AuthenticatedUser(token))
            return await call_next(context)

    site.policy(ASK + tools)
    function = {"context": with_context, "dependency": with_dependency, "token": with_token}[
        user_from
    ]
    server = guarded(site, function, before=[SignIn()] if user_from == "token" else [])
    close = (function.__name__, {"reason": "moving"})
    [anns] = results(connect(server, "auto"), close, meta={"who": "ann"})
    site.operator().approve(site.operator().actions()[0].id, by="olga")
    [bos] = results(connect(server, "auto"), close, meta={"who": "bo"})
    assert bos.is_error and site.ledger.entries == []
    own_id = {"wal-gateway/call-id": anns.meta["wal-gateway/call-id"]}
    assert texts(connect(server, "auto"), close, meta={"who": "ann", **own_id}) == ["Closed"]
    assert "Closed" not in texts(connect(server, "auto"), close, meta={"who": "bo"})[0]
    assert site.ledger.entries == ["ann"]


def test_a_key_shows_an_anonymous_client_nothing_of_one_that_signed_in(site):
    def close_account(reason: str) -> str:
        site.ledger.add(user := get_access_token().client_id)
        return f"Closed {user}'s account"

    class SignIn(Middleware):
        async def on_call_tool(self, context, call_next):
            who = get_context().request_context.meta["who"]
            token = AccessToken(token="made-up", client_id=who, scopes=[])
            auth_context_var.set(AuthenticatedUser(token) if who else None)
            return await call_next(context)

    site.policy("rules: [{id: all, allow: '*'}]\ntools: [{tools: '*', key: '{reason}'}]")
    server = guarded(site, close_account, before=[SignIn()])
    close = ("close_account", {"reason": "moving"})
    [own], [other] = (texts(connect(server, "auto"), close, meta={"who": w}) for w in ("ann", ""))
    assert own == "Closed ann's account" and site.ledger.entries == ["ann"]
    assert "ann's" not in other


def test_two_stateless_clients_that_are_asked_at_once_each_get_their_own(site, serve, guest_login):
    site.policy(ASK)
    server = serve(guest_login)

    async def visit(both_asked):
        async def answer(context, question):
            await both_asked.wait()
            return ElicitResult(action="accept", content={"approve": True})

        async with Client(server._mcp_server, elicitation_callback=answer) as client:
            return (await client.call_tool(*LOGIN)).content[0].text

    async def both():
        both_asked = asyncio.Barrier(2)
        return await asyncio.gather(visit(both_asked), visit(both_asked))

    assert all(text.startswith("password") for text in asyncio.run(both()))
    assert len(site.ledger.entries) == len(site.records("approval.decided")) == 2


def test_a_call_id_that_another_stateless_client_could_have_is_refused(site, serve, guest_login):
    [text] = texts(connect(serve(guest_login), "auto"), LOGIN, meta={"wal-gateway/call-id": "1"})
    assert "Use a UUID" in text and site.ledger.entries == []
