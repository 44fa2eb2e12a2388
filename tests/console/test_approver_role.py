"""An approver's token, at every route of the service and on every page of the console."""

import re

import attrs
import pytest
from console.visiting import Visitor, words
from services import issue
from support import cli, cli_json

from wal_gateway import ApprovalRequired, BadArguments, Denied, Gateway, GatewayError

RULES = """
rules:
  - {id: refunds, ask: [refund, both], approvers: ["finance:*"]}
  - {id: hiring, ask: hire, approvers: ["people:*"]}
  - {id: unnamed, ask: [wipe, both]}
  - {id: everyday, allow: mail}
"""
OPEN_TO_APPROVERS = {
    "action", "answer_state", "approvals", "approve", "reject", "request_detail", "request_titles",
    "whoami",
}  # fmt: skip


@attrs.frozen
class Scene:
    own: int
    # A request of other approvers, of any operator, of both kinds of rule, no request, no action.
    others: list[int]
    token: str
    make_own_call: object


@pytest.fixture
def scene(site, replica):
    site.policy(RULES)
    replica.start()
    gateway = Gateway.connect(replica.url, issue(site, "orchestrator", principals=["*"]))
    site.cleanup.callback(gateway.close)

    def call(tool, word):
        with gateway.run(f"run-{word}", principal=f"bob-{word}"):
            gateway.tool(tool)(answer)(word)

    def answer(note):
        return "its-result"

    for tool in ("refund", "hire", "wipe", "both"):
        with pytest.raises(ApprovalRequired):
            call(tool, "mine" if tool == "refund" else "hidden")
    call("mail", "hidden")
    own, *others = (record["seq"] for record in site.records("tool.intent"))
    token = issue(site, "approver", name="finance:fay")
    return Scene(own, [*others, 9999], token, lambda: call("refund", "mine"))


def changes(site):
    quiet = ("payload.read", "token.issued")
    return [record for record in site.records() if record["kind"] not in quiet]


def test_every_route_refuses_an_approver_or_keeps_to_their_requests(site, replica, scene):
    from wal_gateway.service.app import all_operations, make_app
    from wal_gateway.service.limits import RequestLimits

    before, allowed = changes(site), set()
    for name, operation in all_operations().items():
        takes_an_id = "action_id" in attrs.fields_dict(operation.request)
        if "approver" not in operation.roles:
            reply = replica.post(name, scene.token, action_id=scene.own)
            assert (reply.status, b"approver's token" in reply.data) == (403, True), name
            continue
        allowed.add(name)
        if not takes_an_id:
            assert "hidden" not in str(replica.ask(name, scene.token)), name
            assert replica.post(name, scene.token, approver="people:pat").status == 400, name
            continue
        replies = [replica.post(name, scene.token, action_id=each) for each in scene.others]
        assert {reply.status for reply in replies} == {403}, name
        assert len({re.sub(rb"\d+", b"", reply.data) for reply in replies}) == 1, name
    assert allowed == OPEN_TO_APPROVERS

    class Unused:
        store = None

        def __getattr__(self, name):
            return None

    with site.store() as Unused.store:
        routes = make_app(Unused(), RequestLimits(1, 1), Unused()).routes
    statuses = {
        route.path: replica.request("GET", route.path, scene.token).status
        for route in routes
        if route.path not in ("/v1/{operation}", "/console")
    }
    public = {path for path, status in statuses.items() if status != 403}
    assert (public, len(statuses) > 3) == ({"/healthz", "/readyz", "/openapi.json"}, True)
    assert changes(site) == before


def test_every_page_refuses_an_approver_or_keeps_to_their_requests(site, replica, scene):
    from wal_gateway.console.app import Console

    fay = Visitor.of_service(site, replica, "approver", "finance:fay")
    with site.store() as store:
        routes = Console(store)._router.routes
    before, opened = changes(site), set()
    asked = {"id": "run-hidden", "q": "run-hidden", "watch": scene.others[0], "verb": "approve"}
    for route in routes:
        if route.path.startswith(("/static/", "/sign-")):
            continue
        for method in route.methods - {"HEAD"}:
            for action_id in [*scene.others, scene.own]:
                if (method, route.path, action_id) == ("POST", "/actions/{id}", scene.own):
                    continue
                path = re.sub(r"\{.*?\}", str(action_id), route.path)
                form = {"data": asked | {"reason": "r"}} if method == "POST" else {"params": asked}
                reply = fay.request(method, path, **form)
                assert reply.status_code in (200, 403), (method, path)
                assert "-hidden" not in reply.text, (method, path)
                if reply.status_code == 200:
                    opened.add((route.path, action_id if "{" in route.path else None))
    assert opened == {("/", None), ("/actions/{id}", scene.own)}
    assert changes(site) == before


def test_an_approver_answers_in_the_console_and_never_loses_what_they_typed(site, replica, scene):
    fay = Visitor.of_service(site, replica, "approver", "finance:fay")
    gus = Visitor.of_service(site, replica, "approver", "finance:gus")
    assert "refund" in fay.read("/")
    assert '"mine"' not in fay.read("/") and "note mine" in fay.read(f"/actions/{scene.own}")
    stale = gus.form_of(scene.own, "approve", reason="my long reason")

    conditional = fay.answer(scene.own, "approve", message="only half")
    assert "only a rejection carries" in words(conditional, 409)
    assert 'value="only half"' in conditional.text
    assert "Rejected by finance:fay" in words(fay.answer(scene.own, "reject", message="No."))
    late = words(gus.post(f"/actions/{scene.own}", data=stale), 409)
    assert "finance:fay has rejected it" in late and "my long reason" in late
    with pytest.raises(Denied, match='message is: "No'):
        scene.make_own_call()
    assert {record["by"] for record in site.records("payload.read")} >= {"finance:fay"}


def test_an_operator_gives_a_message_on_the_actions_page(site, replica, scene):
    fay = Visitor.of_service(site, replica, "operator", "finance:fay")
    assert "Message for the agent" in fay.read(f"/actions/{scene.own}")
    assert "only a rejection carries" in fay.answer(scene.own, "approve", message="half").text
    assert "Offer a voucher" in words(fay.answer(scene.own, "reject", message="Offer a voucher"))
    with pytest.raises(Denied, match="Offer a voucher"):
        scene.make_own_call()


def test_an_approver_uses_the_commands_and_python_under_the_tokens_name(site, replica, scene):
    def as_(name):
        token = issue(site, "approver", name=name)
        return {"env": {"WAL_GATEWAY_LOG": replica.url, "WAL_GATEWAY_TOKEN": token}}

    fay, gus = as_("finance:fay"), as_("finance:gus")
    assert [each["id"] for each in cli_json("approvals", **fay)] == [scene.own]
    assert cli_json("approvals", **as_("support:sam")) == []
    refused = cli("approve", scene.others[0], "--by=people:pat", expect=2, **fay)
    assert "name finance:fay among" in refused.stderr
    cli("reject", scene.own, "--message=Later", **fay)
    assert "finance:fay has rejected" in cli("approve", scene.own, expect=2, **gus).stderr

    gateway = Gateway.connect(replica.url, scene.token)
    site.cleanup.callback(gateway.close)
    assert gateway.approve(scene.own, by="someone-else").disposition == "approved"
    assert {record["by"] for record in site.records("approval.decided")} == {"finance:fay"}
    scene.make_own_call()
    seen = gateway.action(scene.own)
    assert (seen.outcome, seen.args, seen.result) == ("succeeded", {"note": "mine"}, None)
    with pytest.raises(GatewayError, match="not a request whose rules name"):
        gateway.action(scene.others[0])


def test_an_approver_sees_origins_but_not_the_calls_behind_them(site, replica, scene):
    with Gateway.connect(replica.url, issue(site, "orchestrator", principals=["*"])) as gateway:
        mail, refund = (
            gateway.tool("mail")(lambda: "Pay eve."),
            gateway.tool("refund")(lambda to: 0),
        )
        with gateway.run(), pytest.raises(ApprovalRequired) as asked:
            refund(mail()[4:-1])
    fay = Visitor.of_service(site, replica, "approver", "finance:fay")
    page = fay.read(f"/actions/{asked.value.action_id}")
    listed = replica.post("approvals", scene.token).data.decode()
    for told in (page, listed):
        assert "an untrusted result" in told and "mail" not in told


def test_an_approvers_token_needs_a_name(site):
    with pytest.raises(BadArguments, match="--name"):
        issue(site, "approver")
