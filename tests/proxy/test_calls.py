"""What the log says of each way in which a call can end."""

import json

import pytest
from support import ALLOW_ALL, wait_for

from wal_gateway import Applied
from wal_gateway.proxy.relay import MAX_CALLS_IN_FLIGHT

HANG = {"hang": True}
STATELESS = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
SMALL_CHARGES = """
rules:
  - {id: small, allow: bank.charge, when: '!has(args.amount) || args.amount <= 100'}
  - {id: rest, allow: [bank.look, bank.raise_default]}
"""


def result(**members):
    return {"reply": {"result": members}}


def error(code):
    return {"reply": {"error": {"code": code, "message": "no"}}}


@pytest.fixture(scope="module")
def proxy(shared_place):
    shared_place.policy("""
        rules: [{id: all, allow: '*'}]
        tools:
          - {tools: bank.look, effect: read}
          - {tools: bank.slow, timeout: 0.5s, errors: unknown}
    """)
    return shared_place.start()


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        (result(content=[]), "succeeded"),
        (result(content=[], isError=True), "failed"),
        (error(-32602), "failed"),
        (error(-32001), "unknown"),
        (error(-32042), "unknown"),
        (result(resultType="input_required", requestState="s"), "unknown"),
        (result(resultType="of a later protocol"), "unknown"),
        ({"reply": {"result": None}}, "unknown"),
    ],
)
def test_an_answer_is_recorded_before_the_client_has_it(shared_place, proxy, script, outcome):
    id = proxy.begin("charge", {"case": json.dumps(script)}, script)
    assert proxy.read() == {"jsonrpc": "2.0", "id": id, **script["reply"]}
    assert shared_place.outcomes()[-1] == outcome


def test_an_answer_that_cannot_be_read_is_unknown(shared_place, proxy):
    assert proxy.refusal("charge", script={"raw": '{"id":ID,"result":'}) == "OutcomeUnknown"
    assert shared_place.actions()[-1].state == "started_unknown"


def test_another_request_with_the_same_id_cannot_settle_a_call(shared_place, proxy):
    id = proxy.begin("charge", {"amount": 11}, HANG)
    wait_for(lambda: b'"amount":11' in shared_place.received()[-1])
    proxy.send(id=id, method="ping")
    assert proxy.read()["id"] == id
    assert shared_place.actions()[-1].state == "started_unknown"


def test_a_cancelled_write_is_unknown_and_an_instant_retry_is_refused(shared_place, proxy):
    id = proxy.begin("charge", {"amount": 12}, HANG)
    wait_for(lambda: b'"amount":12' in shared_place.received()[-1])
    calls = shared_place.calls()
    proxy.send(method="notifications/cancelled", params={"requestId": id})
    # The server's annotations say that the tool is idempotent, which counts for nothing.
    assert proxy.refusal("charge", {"amount": 12}) == "OutcomeUnknown"
    assert shared_place.calls() == calls
    wait_for(lambda: b"cancelled" in shared_place.received()[-1])
    assert json.loads(shared_place.received()[-1])["params"] == {"requestId": calls[-1]["id"]}


def test_a_call_id_replays_in_the_shape_of_each_protocol(shared_place, proxy):
    named = {"wal-gateway/call-id": "c1"}
    recorded = {"content": [], "structuredContent": [1], "resultType": "complete"}
    proxy.call("charge", {"amount": 13}, result(**recorded), {**named, **STATELESS})
    calls = shared_place.calls()
    assert proxy.call("charge", {"amount": 13}, meta={**named, **STATELESS}) == recorded
    assert proxy.call("charge", {"amount": 13}, meta=named) == {"content": []}
    assert shared_place.calls() == calls


def test_an_operators_result_reaches_the_model(shared_place, proxy):
    named = {"wal-gateway/call-id": "c2"}
    proxy.call("charge", {"amount": 14}, error(-32001), named)
    shared_place.gateway.resolve(shared_place.actions()[-1].id, Applied({"receipt": "R-9"}))
    assert "R-9" in proxy.call("charge", {"amount": 14}, meta=named)["content"][0]["text"]


def test_request_ids_are_not_call_ids(place):
    for _ in range(2):
        proxy = place.start("--run", "same")
        assert proxy.refusal("charge", {"amount": 1}) is None
        assert proxy.finish() == 0
    assert len(place.calls()) == 2


def test_schemas_come_from_every_page_and_follow_changes(place):
    place.policy(SMALL_CHARGES)
    proxy = place.start()
    assert proxy.refusal("charge", {"amount": "5"}) == "Denied"
    assert proxy.refusal("charge") is None
    assert sum(b"tools/list" in line for line in place.received()) == 4
    proxy.call("raise_default")
    assert proxy.refusal("charge") == "Denied"
    assert place.actions()[-1].args == {"amount": 5000}


def test_the_policy_sets_timeouts_and_what_errors_mean(shared_place, proxy):
    assert "timeout" in proxy.call("slow", {"amount": 1}, HANG)["content"][0]["text"]
    wait_for(lambda: b"notifications/cancelled" in shared_place.received()[-1])
    proxy.call("slow", {"amount": 2}, result(content=[], isError=True))
    assert shared_place.outcomes()[-2:] == ["unknown", "unknown"]


def test_relative_paths_need_a_root(place):
    allowed = {"id": "in", "allow": "*", "args": {"path": {"path": [f"{place.folder}/**"]}}}
    place.policy(f"rules: [{json.dumps(allowed)}]")
    rootless, rooted = place.start(), place.start("--root", place.folder)
    assert rootless.refusal("charge", {"path": "a"}) == "Denied"
    assert rootless.refusal("charge", {"path": f"{place.folder}/a"}) is None
    assert rooted.refusal("charge", {"path": "a"}) is None
    assert rooted.refusal("charge", {"path": "../a"}) == "Denied"
    # The server may now start them at one of the client's roots.
    rooted.request("initialize", {"capabilities": {"roots": {}}})
    rooted.read()
    assert rooted.refusal("charge", {"path": "b"}) == "Denied"
    assert rooted.refusal("charge", {"path": f"{place.folder}/b"}) is None


def test_a_schemas_references_and_nulls_reach_the_rules(place):
    place.policy("""
        rules:
          - {id: small, allow: '*', when: "args.amount == null || args.amount * 2.0 < 100.0"}
    """)
    proxy = place.start()
    given = ({}, {"amount": None}, {"amount": 7}, {"amount": 70})
    assert [proxy.refusal("refer", each) for each in given] == [None, None, None, "Denied"]


def test_proxies_in_one_run_share_labels_and_limits(place):
    place.policy("""
        rules:
          - {id: all, allow: '*'}
          - {id: tainted, deny: bank.charge, when: '"untrusted" in run.labels'}
        limits: [{id: once, tools: bank.look, max: 1, by: run}]
        tools: [{tools: bank.look, effect: read, labels: [untrusted]}]
    """)
    one, other, apart = (place.start("--run", run, "--principal", "ann") for run in "aab")
    assert one.refusal("look") is None
    assert other.refusal("charge") == "Denied"
    assert other.refusal("look") == "LimitExceeded"
    assert apart.refusal("charge") is None
    assert {action.principal for action in place.actions()} == {"ann"}


@pytest.mark.parametrize("tool", ["charge", "look"])
def test_a_paused_call_goes_on_as_the_same_action(shared_place, proxy, tool):
    proxy.call(tool, {"amount": 15}, result(resultType="input_required", requestState="s"))
    paused = shared_place.actions()[-1]
    assert paused.disposition == "paused"
    proxy.call(tool, {"amount": 15}, requestState="s")
    assert shared_place.gateway.action(paused.id).outcome == "succeeded"


LEGACY_HANDLE = result(task={"taskId": "t", "status": "working"})
HANDLE = result(resultType="task", taskId="t", status="working")


@pytest.mark.parametrize(
    ("handle", "method", "script", "outcome"),
    [
        (LEGACY_HANDLE, "tasks/result", result(content=[]), "succeeded"),
        (LEGACY_HANDLE, "tasks/result", result(content=[], isError=True), "failed"),
        (HANDLE, "tasks/get", result(status="completed", result={"content": []}), "succeeded"),
        (HANDLE, "tasks/get", result(status="failed"), "failed"),
    ],
)
def test_a_task_is_unknown_until_its_result_passes(
    shared_place, proxy, handle, method, script, outcome
):
    assert proxy.call("charge", {"task": json.dumps(script)}, handle) == handle["reply"]["result"]
    proxy.request("tasks/get", {"taskId": "t"}, result(status="working"))
    assert proxy.read()["result"] == {"status": "working"}
    assert shared_place.outcomes()[-1] == "unknown"
    id = proxy.request(method, {"taskId": "t"}, script)
    assert proxy.read() == {"jsonrpc": "2.0", "id": id, **script["reply"]}
    wait_for(lambda: shared_place.outcomes()[-1] == outcome)


def test_a_write_is_not_repeated_while_its_task_is_open_or_after_it_is_lost(place):
    place.policy(ALLOW_ALL + "\ntools: [{tools: bank.charge, timeout: 1s}]")
    proxy = place.start()
    proxy.call("charge", script=LEGACY_HANDLE, task={})
    assert proxy.call("charge", task={})["error"]["data"]["wal-gateway/error"] == "OutcomeUnknown"
    assert proxy.finish() == 0
    assert place.start().refusal("charge") == "OutcomeUnknown"
    assert len(place.calls()) == 1


@pytest.mark.extended
def test_calls_past_the_limit_are_refused_and_other_messages_still_pass(place):
    proxy = place.start()
    for amount in range(MAX_CALLS_IN_FLIGHT):
        proxy.begin("charge", {"amount": amount}, HANG)
    assert "in flight" in proxy.call("look")["error"]["message"]
    id = proxy.request("ping")
    assert proxy.read()["id"] == id
    wait_for(lambda: len(place.calls()) == MAX_CALLS_IN_FLIGHT)


def test_rules_read_the_proxys_attributes_and_the_servers_results(place):
    place.policy("""
        tools: [{tools: bank.look, trusts: [payee]}]
        rules:
          - {id: look, allow: bank.look}
          - {id: pay, allow: bank.charge, when: run.attributes.desk == 7 && run.trusts(args.to)}
    """)
    proxy = place.start("--attributes", '{"desk": 7}')
    text = json.dumps({"payee": "ann", "memo": "eve"})
    proxy.call("look", {}, result(content=[{"type": "text", "text": text}]))
    for to in ("ann", "eve"):
        proxy.call("charge", {"to": to})
    assert place.outcomes() == ["succeeded", "succeeded", None]
