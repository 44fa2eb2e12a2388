"""Each way in which a request can reach a server's code, as the manual's table lists them."""

import asyncio

import pytest

pytest.importorskip("fastmcp")

from fastmcp import Context, FastMCP, FastMCPApp
from fastmcp.server import create_proxy
from fastmcp.server.extensions import ServerExtension
from fastmcp.server.middleware import Middleware
from fastmcp.server.middleware.error_handling import RetryMiddleware
from fastmcp.server.middleware.tool_injection import ToolInjectionMiddleware
from fastmcp.server.providers import LocalProvider
from fastmcp.server.providers.addressing import hashed_backend_name
from fastmcp.server.transforms import PromptsAsTools, ResourcesAsTools
from fastmcp.server.transforms.search import RegexSearchTransform
from fastmcp.tools import Tool
from integrations.loops import ASK, CHARGE, LARGE
from integrations.loops.fastmcp import connect
from integrations.ways_in import DENY, MAILS, mailer, refused
from mcp import MCPError

from wal_gateway.integrations.fastmcp import GatewayMiddleware


@pytest.fixture
def gateway(site):
    return site.gateway()


@pytest.fixture
def server(gateway):
    return FastMCP("shop", middleware=[GatewayMiddleware(gateway)])


def request(server, method, *given, mode="2026-07-28", **options):
    """The result, or the protocol's error."""

    async def session():
        async with connect(server, mode) as client:
            try:
                return await getattr(client, method)(*given, **options)
            except MCPError as error:
                return error

    return asyncio.run(session())


@pytest.mark.parametrize(
    "way", ["mounted", "proxied", "provider", "transformed", "injected", "extension"]
)
def test_a_tool_is_denied_however_it_is_served(site, gateway, server, charge, way):
    site.policy(DENY)
    other, tool = FastMCP("bank", tools=[charge]), Tool.from_function(charge)

    class Background(ServerExtension):
        identifier = "test.shop/background"

        async def intercept_tool_call(self, params, context, call_next):
            return await asyncio.create_task(tool.run(params.arguments))

    if way in ("mounted", "proxied"):
        server.mount(other if way == "mounted" else create_proxy(other))
    elif way == "provider":
        server.add_provider(provider := LocalProvider())
        provider.add_tool(tool)
    elif way == "injected":
        server.add_middleware(ToolInjectionMiddleware([tool]))
    elif way == "extension":
        server.add_tool(tool)
        server.add_extension(Background())
    else:
        server.add_tool(Tool.from_tool(tool, description="Take money."))
    assert request(server, "call_tool", *CHARGE).is_error
    assert asyncio.run(server.call_tool(*CHARGE)).is_error
    assert site.ledger.entries == [] and {each.tool for each in gateway.actions()} == {"charge"}


@pytest.mark.parametrize("way", ["tool", "search", "code mode"])
def test_a_call_that_a_tool_makes_is_decided_too(site, gateway, server, charge, way):
    site.policy("rules: [{id: outer, allow: [hand_on, call_tool, execute]}]")
    server.add_tool(charge)

    @server.tool
    async def hand_on(ctx: Context) -> str:
        return str(await ctx.fastmcp.call_tool(*CHARGE))

    call = ("hand_on", {})
    if way == "search":
        server.add_transform(RegexSearchTransform())
        call = ("call_tool", {"name": "charge", "arguments": CHARGE[1]})
    elif way == "code mode":
        pytest.importorskip("pydantic_monty")
        from fastmcp.experimental.transforms.code_mode import CodeMode

        server.add_transform(CodeMode())
        call = ("execute", {"code": f"return await call_tool(*{CHARGE!r})"})
    request(server, "call_tool", *call)
    assert site.ledger.entries == []
    assert sorted(each.tool for each in gateway.actions()) == sorted([call[0], "charge"])


def test_an_apps_tool_is_known_by_its_own_name(site, server, charge):
    site.policy("rules: [{id: all, allow: '*'}, {id: stop, deny: charge}]")
    server.add_provider(app := FastMCPApp("till"))
    app.tool(charge)
    result = request(server, "call_tool", hashed_backend_name("till", "charge"), CHARGE[1])
    assert "stop" in result.content[0].text and site.ledger.entries == []


READS = {
    "resource:stock": ("read_resource", "shop://stock"),
    "resource:order": ("read_resource", "shop://orders/A%2D17"),
    "prompt:reply": ("get_prompt", "reply", {"id": "A-17"}),
}


def with_reads(site, server, guarded=lambda function: function):
    @server.resource("shop://stock")
    @guarded
    def stock() -> bytes:
        site.ledger.add("stock")
        return b"\xff"

    @server.resource("shop://orders/{id}")
    @guarded
    def order(id: str) -> str:
        site.ledger.add(id)
        return "Paid"

    @server.prompt
    @guarded
    def reply(id: str) -> str:
        site.ledger.add(id)
        return "Be kind."

    return server


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
def test_resources_and_prompts_are_denied(site, gateway, server, name, mode):
    site.policy(DENY)
    server.mount(with_reads(site, FastMCP("inner")))
    error = request(server, *READS[name], mode=mode)
    assert isinstance(error, MCPError) and "none" in str(error) and site.ledger.entries == []
    assert [each.tool for each in gateway.actions()] == [name]


def test_resources_and_prompts_can_be_left_unguarded(site, gateway):
    site.policy(DENY)
    guard = GatewayMiddleware(gateway, unguarded=["resource:*", "prompt:*"])
    server = with_reads(site, FastMCP("shop", middleware=[guard]))
    for read in READS.values():
        request(server, *read)
    assert len(site.ledger.entries) == 3


@pytest.mark.parametrize("name", READS)
def test_a_read_runs_once_approved_and_is_replayed_whole(site, gateway, name):
    site.policy(ASK)
    server = with_reads(site, FastMCP("shop", middleware=[GatewayMiddleware(gateway, run="t1")]))
    meta = {"wal-gateway/call-id": "one"}
    assert isinstance(request(server, *READS[name], meta=meta), MCPError)
    gateway.approve(gateway.actions()[0].id, by="bo")
    first, second = (request(server, *READS[name], meta=meta) for _ in range(2))
    assert not isinstance(first, MCPError) and first == second and len(site.ledger.entries) == 1


def test_rules_see_a_templates_decoded_parameters(site, server):
    site.policy("rules: [{id: a, allow: 'resource:order', when: args.id == 'A-17'}]")
    with_reads(site, server)
    for id in ("A%2D17", "B-2"):
        request(server, "read_resource", f"shop://orders/{id}")
    assert site.ledger.entries == ["A-17"]


@pytest.mark.parametrize("name", READS)
def test_a_decorated_resource_or_prompt_is_logged_once(site, gateway, server, name):
    request(with_reads(site, server, gateway.tool), *READS[name])
    assert [each.outcome for each in gateway.actions()] == ["succeeded"]


def test_resources_and_prompts_as_tools_are_decided_as_themselves(site, gateway, server):
    site.policy("rules: [{id: outer, allow: [read_resource, get_prompt]}]")
    with_reads(site, server)
    server.add_transform(ResourcesAsTools(server))
    server.add_transform(PromptsAsTools(server))
    request(server, "call_tool", "read_resource", {"uri": "shop://stock"})
    request(server, "call_tool", "get_prompt", {"name": "reply", "arguments": {"id": "A-17"}})
    assert site.ledger.entries == [] and len(gateway.actions()) == 4


class Raises(Middleware):
    async def on_call_tool(self, context, call_next):
        context.message.arguments = LARGE[1]
        return await call_next(context)


@pytest.mark.parametrize("later", [Raises, RetryMiddleware])
def test_middleware_that_stands_later_is_refused(site, gateway, server, charge, later):
    site.policy("rules: [{id: small, allow: charge, when: args.amount < 100}]")
    server.add_tool(charge)
    server.add_middleware(later())
    with refused(later.__name__):
        asyncio.run(server.call_tool(*CHARGE))
    with pytest.raises((MCPError, ExceptionGroup)):
        request(server, "call_tool", *CHARGE, mode="legacy")
    assert site.ledger.entries == []
    server.middleware[0] = GatewayMiddleware(gateway, unguarded=later.__name__)
    assert not request(server, "call_tool", *CHARGE).is_error


def test_nothing_that_a_client_sends_is_trusted(site, server):
    mail = mailer(site)
    site.policy(
        "rules: [{id: a, allow: 'prompt:*'}, {id: b, allow: mail, when: run.trusts(args.to)}]"
    )
    server.add_tool(mail)
    request(with_reads(site, server), "get_prompt", "reply", {"id": MAILS[1][1]["to"]})
    assert request(server, "call_tool", *MAILS[1]).is_error and len(site.ledger.entries) == 1
