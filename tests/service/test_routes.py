"""Every route, with every role and every kind of bad token."""

import base64
import json
import time

import pytest
from services import Replica, issue, require_service
from sites import Site

AGENT = """settings enter leave add_context admit finish withdraw renew close add_events events_of
    preview settle verdict mark_reported survey aftermath action action_ids whoami
    take owe attempted unsettled review_tools"""
OBSERVER = """whoami metrics activity newest_event list_observability_events policy_audit
    console_inbox console_inbox_section console_events console_health verifier_key last_checkpoint
    count_halts /metrics /v1/events/stream"""
CALLERS_ONLY = set(AGENT.split()) - {"survey", "aftermath", "action", "action_ids", "whoami"}
IN_GRACE = {"finish", "verdict", "withdraw", "renew", "leave", "close", "attempted"}
ORCHESTRATORS_ONLY = {"undo", "standing_writes", "issue_token"}
NEEDS_NO_TOKEN = {"/healthz", "/readyz", "/openapi.json"}
SECRET = "what-only-bob-may-see"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A service in which bob's run holds a finished action and a running one."""
    require_service()
    site = Site(tmp_path_factory.mktemp("routes"))
    site.replica = replica = Replica(site, "--lease", "10m").start()
    site.bob = bob = issue(site, "agent", run="bobs", principals=["bob"])
    entry = replica.ask("enter", bob, owner="o", request="e", run_id="bobs")["entry"]
    call = {"owner": "o", "entry": entry, "tool": "pay"}
    done = replica.ask("admit", bob, request="1", args={"to": SECRET}, **call)["action_id"]
    result = {"value": SECRET}
    replica.ask("finish", bob, action_id=done, attempt=1, outcome="succeeded", result=result)
    running = replica.ask("admit", bob, request="2", args={}, **call)["action_id"]
    site.entry, site.done, site.running = entry, done, running
    site.description = replica.request("GET", "/openapi.json").json()
    paths = site.description["paths"]
    site.routes = {p.removeprefix("/v1/") if "post" in paths[p] else p for p in paths}
    site.routes -= NEEDS_NO_TOKEN
    yield site
    assert "Traceback" not in replica.output, replica.output
    site.close()


def token_for(world, role, **order):
    principals = {"agent": ["alice"], "orchestrator": ["al*"]}.get(role, [])
    return issue(world, role, principals=principals, **order)


def least(schema):
    """The smallest value that the published schema accepts."""
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return least(choices[0])
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type", "object") == "object":
        return {name: least(schema["properties"][name]) for name in schema.get("required", ())}
    return {"string": "x", "integer": 10**6, "number": 1, "boolean": False, "array": []}[
        schema["type"]
    ]


def least_body(world, route):
    body = world.description["paths"][f"/v1/{route}"]["post"]["requestBody"]
    return least(body["content"]["application/json"]["schema"])


# Where the smallest request would be refused for its values, or would halt the other tests' calls.
SENSIBLE = {
    "add_context": {"sha256": "0" * 64},
    "admit": {"entry": 1},
    "halt": {"tool": "no.such.tool"},
    "take": {"topic": "answers", "most": 1},
}


def try_route(world, route, token):
    if route.startswith("/"):
        reply = world.replica.request("GET", route, token, preload_content=False)
        text = "" if reply.status == 200 else reply.read().decode()
        reply.close()
        return reply.status, text
    reply = world.replica.post(route, token, **least_body(world, route) | SENSIBLE.get(route, {}))
    return reply.status, reply.data.decode()


@pytest.mark.parametrize("role", ["agent", "orchestrator", "observer", "operator"])
def test_each_role_reaches_its_own_routes_and_no_other(world, role):
    expected = {
        "agent": set(AGENT.split()),
        "orchestrator": {*AGENT.split(), *ORCHESTRATORS_ONLY, "revoke_token"},
        "observer": set(OBSERVER.split()),
        "operator": world.routes - CALLERS_ONLY - ORCHESTRATORS_ONLY,
    }[role]
    token, reached = token_for(world, role), set()
    for route in world.routes:
        status, text = try_route(world, route, token)
        assert status < 500 and status not in (401, 404), (route, text)
        assert "malformed" not in text, (route, text)
        if status != 403 or "token does not allow" not in text:
            reached.add(route)
    assert reached == expected


def altered(token, **claims):
    head, body, signature = token.split(".")
    changed = json.loads(base64.urlsafe_b64decode(body + "==")) | claims
    return f"{head}.{encoded(changed)}.{signature}"


def encoded(part):
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("absent", "Send a token"),
        ("expired", "expired"),
        ("revoked", "revoked"),
        ("altered", "altered"),
        ("unsigned", "altered"),
        ("another log's", "not issued for this log"),
    ],
)
def test_a_bad_token_opens_no_route(world, fault, says, tmp_path):
    operator, tokens = token_for(world, "operator"), {}
    for role in ("orchestrator", "operator"):  # between them, they may use every route
        token = token_for(world, role, ttl_seconds=0.001 if fault == "expired" else 3600)
        if fault == "revoked":
            world.replica.ask("revoke_token", operator, token=token)
        tokens[role] = {
            "absent": lambda: None,
            "altered": lambda: altered(world.bob, role=role),  # noqa: B023
            "unsigned": lambda: f"{encoded({'alg': 'none'})}.{token.split('.')[1]}.",  # noqa: B023
            "another log's": lambda: token_for(Site(tmp_path), role),  # noqa: B023
        }.get(fault, token.strip)()
    if fault == "expired":
        time.sleep(1.01)
    before = len(world.records())
    for route in world.routes:
        if fault == "expired" and route in IN_GRACE:
            continue
        role = "orchestrator" if route in CALLERS_ONLY | ORCHESTRATORS_ONLY else "operator"
        status, text = try_route(world, route, tokens[role])
        assert (status, says in text) == (401, True), (route, text)
    assert len(world.records()) == before


@pytest.mark.parametrize("role", ["agent", "orchestrator"])
def test_the_token_of_another_run_neither_reads_nor_writes_this_one(world, role):
    token, ask, post = (
        token_for(world, role, run=f"{role}s" if role == "agent" else None),
        world.replica.ask,
        world.replica.post,
    )
    entry = ask("enter", token, owner="o", request="e", run_id=f"{role}s", principal="alice")[
        "entry"
    ]
    by, call = {"owner": "o", "request": "2"}, {"tool": "pay", "args": {}}
    attempt = {"action_id": world.running, "attempt": 1}
    before = [record for record in world.records() if record.get("run_id") == "bobs"]
    refused = [
        ("enter", {**by, "run_id": "bobs"}),
        ("enter", {**by, "run_id": "bobs", "parent_entry": entry}),
        ("enter", {**by, "run_id": "new", "parent_entry": world.entry}),
        ("enter", {**by, "run_id": "new", "parent_entry": entry, "parent_step": world.done}),
        ("enter", {**by, "run_id": "new", "parent_entry": entry, "parent_step": "bobs"}),
        ("enter", {**by, "run_id": "new", "parent_entry": entry, "principal": "bob"}),
        ("add_context", {"entry": world.entry, "context_id": "c", "sha256": "0" * 64}),
        ("review_tools", {"entry": world.entry, "tools": []}),
        ("preview", {"entry": world.entry, "tool": "pay", "calls": []}),
        ("admit", {**by, **call, "entry": world.entry}),
        ("admit", {**by, **call, "entry": entry, "rerun": [world.entry, 0]}),
        ("admit", {**by, **call, "entry": entry, "parent_action": world.running}),
        (
            "admit",
            {
                **by,
                **call,
                "entry": None,
                "action_id": world.running,
                "from_stored_arguments": True,
            },
        ),
        ("finish", {**attempt, "outcome": "not_applied"}),
        ("verdict", {**by, **attempt, "finding": "not_applied"}),
        ("settle", {**by, "action_id": world.running, "abilities": {"reconcile": True}}),
        ("undo", {**by, "action_id": world.done, "timeout": None, "by": "x", "reason": None}),
        ("mark_reported", {"entries": [world.entry]}),
        ("action", {"action_id": world.done}),
        ("standing_writes", {"run_id": "bobs"}),
        ("issue_token", {"run": "bobs", "principals": ["alice"]}),
        ("revoke_token", {"token": world.bob}),
    ]
    assert [(name, body) for name, body in refused if post(name, token, **body).status != 403] == []

    # These name bob's owner, requests or actions, and so name nothing.
    assert ask("events_of", token, ids=[world.done]) == {"events": [[]]}
    assert ask("action_ids", token, run_id="bobs") == {"ids": []}
    assert "bobs" not in json.dumps(ask("aftermath", token))
    ask("withdraw", token, **by)
    borrowed = post(
        "admit", token, **call, owner="o", request="1", entry=entry, action_id=world.done
    )
    assert SECRET not in borrowed.data.decode()
    ask("leave", token, owner="o", request="e")
    ask("close", token, owner="o", cut_off=True)
    assert [record for record in world.records() if record.get("run_id") == "bobs"] == before
    assert ask("renew", world.bob, owner="o") == {"held": True}


def test_an_observer_is_shown_no_name_or_value(world):
    token = token_for(world, "observer")
    shown = "".join(try_route(world, route, token)[1] for route in OBSERVER.split())
    shown += world.replica.request("GET", "/metrics", token).data.decode()
    assert "tool" in shown
    assert [word for word in (SECRET, "bob", '"pay"') if word in shown] == []
    assert try_route(world, "/v1/events/stream?show_names=true", token)[0] == 403


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b"{", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'{"tool": NaN}', "not JSON"),
        (b"[]", "not a JSON object"),
        (b"{}", "tool"),
        (b'{"tool": 7}', "tool"),
        (b'{"tool": "a", "tol": "b"}', "tol"),
        (b'{"tool": "a\\nb"}', "tool's name"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_malformed_request_is_told_what_is_wrong(world, body, says):
    reply = world.replica.request("POST", "/v1/settings", world.bob, body)
    assert reply.status == 400
    assert says in reply.json()["error"]["message"]


def test_a_mistyped_operation_gets_a_suggestion(world):
    reply = world.replica.post("admitt", world.bob)
    assert reply.status == 404
    assert "admit" in reply.json()["error"]["message"]


def test_answers_fit_the_published_schemas(world):
    import jsonschema

    def check(operation, status, **body):
        reply = world.replica.post(operation, token, **body)
        assert reply.status == status, reply.data
        published = world.description["paths"][f"/v1/{operation}"]["post"]
        for value, part in (
            (body, published["requestBody"]),
            (reply.json(), published["responses"][str(status)]),
        ):
            schema = part["content"]["application/json"]["schema"]
            jsonschema.validate(value, schema | {"components": world.description["components"]})
        return reply.json()

    token = token_for(world, "agent", run="checked")
    entry = check("enter", 200, owner="c", request="0", run_id="checked")["entry"]
    call = {"owner": "c", "entry": entry, "tool": "ship", "key": "k"}
    action_id = check("admit", 200, request="1", args={"n": 1}, **call)["action_id"]
    check("finish", 200, action_id=action_id, attempt=1, outcome="succeeded", result={"value": [1]})
    assert check("admit", 409, request="2", args={"n": 1}, **call)["answer"] == "replay"
    assert check("admit", 409, request="3", args={"n": 2}, **call)["answer"] == "refusal"
    check("action", 200, action_id=action_id)
