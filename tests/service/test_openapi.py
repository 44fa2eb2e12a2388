"""The OpenAPI document gives every answer a type, and real answers have it."""

import contextlib
import json

import jsonschema
import pytest
from sample_agent import Agent
from services import Replica, issue, require_service
from sites import Site
from support import wait_for

from wal_gateway.client.endpoint import Endpoint
from wal_gateway.queries import LocalQueries, RemoteQueries, catalog, log_status
from wal_gateway.queries.serialization import from_json, to_json

# Members that hold a user's own values, or a record's or an event's fields.
FREE_FORM = {"args", "result", "tree", "value", "facts", "constraints", "records", "fields"}
FREE_FORM |= {"attributes", "first_value", "repeat_value"}
# Each tool's arguments, with their JSON Schemas.
FREE_FORM_ANSWERS = {"policy_tools"}


def consumers(site):
    with site.store() as store:
        return log_status.status(store).consumers


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    require_service()
    site = Site(tmp_path_factory.mktemp("openapi"))
    Agent(site).do_everything()
    with site.gateway(on_answer=print):
        wait_for(lambda: consumers(site))
    site.consumer = consumers(site)[0].name
    site.replica, site.token = (
        Replica(site, "--lease", "10m").start(),
        issue(site, "operator", name="olga"),
    )
    site.document = site.replica.request("GET", "/openapi.json").json()
    site.actions = {each["tool"]: each["seq"] for each in site.records("tool.intent")}
    yield site
    site.close()


def answer_schemas(document):
    return {
        path["post"]["operationId"]: path["post"]["responses"]["200"]["content"]["application/json"]
        for path in document["paths"].values()
        if "post" in path
    }


def untyped(schema, where):
    """The places in a schema that would take any value."""
    if not schema or (schema.get("type") == "object" and len(schema) == 1):
        yield where
    for name, member in schema.get("properties", {}).items():
        if name not in FREE_FORM:
            yield from untyped(member, f"{where}.{name}")
    inner = [schema[key] for key in ("items", "additionalProperties") if key in schema]
    for each in (*inner, *schema.get("anyOf", ()), *schema.get("prefixItems", ())):
        if each is not False:
            yield from untyped(each, where)


def test_every_answer_has_a_type(served):
    schemas = {name: each["schema"] for name, each in answer_schemas(served.document).items()}
    schemas |= served.document["components"]["schemas"]
    found = {place for name, schema in schemas.items() for place in untyped(schema, name)}
    assert found == FREE_FORM_ANSWERS


def reads(site):
    """Arguments for the queries that change nothing. One that is not here takes none."""
    paid, ids = site.actions["pay"], list(site.actions.values())
    (context,) = site.records("context.added")
    return {
        "show": [{"action_id": paid}, {"action_id": paid, "with_values": False}],
        "resolvable": [{"applied": True, "action_ids": ids}],
        "policy_explain": [{"action_id": paid}],
        "policy_diff": [{"sources": {"none.yaml": "rules: []"}}],
        "policy_dependents": [{"tools": ["pay", "transfer"]}],
        "pseudonym": [{"text": "ann"}],
        "prove": [{"action_id": paid, "with_values": True}],
        "trace": [{"id": "mail-1"}, {"action": paid}],
        "tree": [{"run_id": "ticket-1"}],
        "console_cases": [{"action_ids": ids}, {"action_ids": ids, "brief": True, "max_bytes": 1}],
        "console_events": [{"action_ids": ids}],
        "console_standings": [{"action_ids": ids}],
        "console_approval_counts": [{"action_ids": ids}],
        "console_erasure": [{"action_id": paid}],
        "request_detail": [{"action_id": site.actions["transfer"]}],
        "answer_state": [{"action_id": paid}],
        "console_context": [{"action_id": paid}],
        "console_content": [{"seq": context["seq"]}],
        "console_find": [{"text": "ticket-1"}],
    }


def changes(site):
    return {
        "hold": [{"run_id": "ticket-1"}],
        "checkpoint": [{}],
        "halt": [{"reason": "looping", "tool": "none"}],
        "forget_consumer": [{"name": site.consumer}],
        "lift_halt": [{}],
        "accept_tool_changes": [{"ids": []}],
        "approve": [{"action_id": site.actions["transfer"]}],
        "reject": [{"action_id": site.actions["transfer"]}],
        "resolve": [{"action_id": site.actions["broken"], "applied": False}],
    }


def test_a_service_and_a_store_give_the_same_typed_value(served):
    asked = reads(served)
    remote = RemoteQueries(Endpoint((served.replica.url,), served.token))
    with served.store() as store, contextlib.closing(remote):
        for name in ("list_actions", "approvals", "show", "policy_diff", "prove", "trace", "tree"):
            function = catalog.everything()[name].function
            for arguments in asked.get(name, [{}]):
                found = remote.ask(function, **arguments)
                assert found and found == LocalQueries(store).ask(function, **arguments), name


def checked_answer(served, name, token, /, **request):
    named = served.document["components"]["schemas"]
    # A client must allow for new members. Here, one that the document lacks is a fault.
    closed = {name: each | {"additionalProperties": False} for name, each in named.items()}
    schema = answer_schemas(served.document)[name]["schema"] | {"components": {"schemas": closed}}
    answer = served.replica.ask(name, token, **request)
    jsonschema.Draft202012Validator(schema).validate(answer)
    return answer


def test_the_answers_of_a_call_fit_the_document(served):
    boss = issue(served, "orchestrator", principals=["*"])
    token = checked_answer(served, "issue_token", boss, principals=["ann"], run="r")["token"]

    def ask(name, **request):
        return checked_answer(served, name, token, **request)

    ask("whoami")
    ask("settings", tool="pay")
    entry = ask("enter", owner="o", request="e", run_id="r")["entry"]
    action = ask("admit", owner="o", request="1", entry=entry, tool="pay", args={})["action_id"]
    ask("finish", action_id=action, attempt=1, outcome="succeeded", result={"value": 1})
    ask("action", action_id=action)
    ask("action_ids")
    ask("aftermath")
    assert ask("events_of", ids=[action], show_names=False)["events"][0]
    checked_answer(served, "revoke_token", boss, token=token)


def test_each_querys_answer_fits_the_document_and_is_read_back_whole(served):
    queries = catalog.everything()
    reading = {name: [{}] for name in queries if name not in changes(served)} | reads(served)
    for name, requests in [*reading.items(), *changes(served).items(), *reading.items()]:
        for request in requests:
            answer = checked_answer(served, name, served.token, **request)
            typed = from_json(answer, queries[name].answer_type)
            assert json.loads(json.dumps(to_json(typed))) == answer, name
