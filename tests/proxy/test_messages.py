"""What reaches the server is what was decided, and everything else passes as it was."""

import json

import pytest

from wal_gateway.proxy.jsonrpc import MAX_MESSAGE_BYTES

PARSE, INVALID, PARAMS = -32700, -32600, -32602


def call(arguments=b"{}", id=b'"id":7,', method=b'"method":"tools/call"', more=b""):
    params = b'"params":{"name":"charge","arguments":%s%s}' % (arguments, more)
    return b'{"jsonrpc":"2.0",%s%s,%s}' % (id, method, params)


@pytest.fixture(scope="module")
def proxy(shared_place):
    client = shared_place.start()
    client.call("look")
    return client


def forwarded_by(place, proxy, line):
    """What the server gets, and what the client gets back, for one line."""
    before = len(place.received())
    proxy.write(line)
    proxy.send(id="last", method="ping")
    replies = list(iter(proxy.read, {"jsonrpc": "2.0", "id": "last", "result": DONE}))
    return place.received()[before:-1], replies


DONE = {"content": [{"type": "text", "text": "done"}]}
REFUSED = {
    "not JSON": (call()[:-1], None, PARSE),
    "two messages on a line": (b'{"method":"x"}' + call(), None, PARSE),
    "two messages split by a CR": (b'{"method":"x"}\r' + call(), None, PARSE),
    "a comment": (b"/**/" + call(), None, PARSE),
    "UTF-16": (call().decode().encode("utf-16-le"), None, PARSE),
    "bad UTF-8": (call(b'{"path":"a\xc0\xafb"}'), 7, PARSE),
    "NaN": (call(b'{"amount":NaN}'), 7, PARSE),
    "a number that overflows": (call(b'{"amount":1e999}'), 7, PARSE),
    "a vast exponent": (call(b'{"amount":1e-%s}' % (b"9" * 30)), None, PARSE),
    "an argument twice": (call(b'{"amount":5000,"amount":1}'), 7, PARSE),
    "an escaped twin": (call(b'{"amount":5000,"\\u0061mount":1}'), 7, PARSE),
    "the method twice": (call(method=b'"method":"tools/call","method":"ping"'), 7, PARSE),
    "Method": (call(method=b'"method":"ping","Method":"tools/call"'), 7, INVALID),
    "a NUL in a key": (call(method=b'"method\\u0000":"tools/call","method":"ping"'), 7, INVALID),
    "a long s": (call(id='"id":7,"param\u017f":{},'.encode()), 7, INVALID),
    "a prototype": (call(method=b'"__proto__":{"method":"tools/call"}'), None, INVALID),
    "Tools/Call": (call(method=b'"method":"Tools/Call"'), 7, INVALID),
    "a padded method": (call(method=b'"method":"tools/call "'), 7, INVALID),
    "a method in a list": (call(method=b'"method":["tools/call"]'), 7, INVALID),
    "no id": (call(id=b""), None, INVALID),
    "a null id": (call(id=b'"id":null,'), None, INVALID),
    "a list as the id": (call(id=b'"id":[7],'), None, INVALID),
    "a result too": (call(id=b'"id":7,"result":{},'), 7, INVALID),
    "a batch in a batch": (b"[[%s]]" % call(), None, INVALID),
    "Resources/Read": (call(method=b'"method":"Resources/Read"'), 7, INVALID),
    "a read with no id": (b'{"method":"resources/read","params":{}}', None, INVALID),
    "an empty batch": (b"[]", None, INVALID),
    "a string": (json.dumps(call().decode()).encode(), None, INVALID),
    "deep": (call(b'{"paths":%s}' % (b"[" * 101 + b"]" * 101)), 7, INVALID),
    "very deep": (call(b"[" * 10**5 + b"]" * 10**5), None, INVALID),
    "Arguments": (call(more=b',"Arguments":{"amount":5000}'), 7, PARAMS),
    "Name": (call(more=b',"Name":"look"'), 7, PARAMS),
    "arguments as text": (call(b'"{}"'), 7, PARAMS),
    "a call id that is a number": (call(more=b',"_meta":{"wal-gateway/call-id":1}'), 7, PARAMS),
    "params by position": (b'{"id":7,"method":"tools/call","params":["charge"]}', 7, PARAMS),
    "no name": (b'{"id":7,"method":"tools/call","params":{}}', 7, PARAMS),
}


@pytest.mark.parametrize(("line", "id", "code"), REFUSED.values(), ids=list(REFUSED))
def test_a_message_that_parsers_could_disagree_on_gets_an_error(
    shared_place, proxy, line, id, code
):
    forwarded, [reply] = forwarded_by(shared_place, proxy, line)
    assert forwarded == []
    assert (reply["id"], reply["error"]["code"]) == (id, code)


def test_no_part_of_an_overlong_line_is_forwarded(shared_place, proxy):
    line = b" " * (MAX_MESSAGE_BYTES + 1) + call()
    forwarded, [reply] = forwarded_by(shared_place, proxy, line)
    assert forwarded == []
    assert "64 MiB" in reply["error"]["message"]


def test_a_batch_with_a_call_is_refused_whole(shared_place, proxy):
    batch = b'[{"id":6,"method":"ping"},%s]' % call()
    forwarded, [replies] = forwarded_by(shared_place, proxy, batch)
    assert forwarded == []
    assert [(each["id"], each["error"]["code"]) for each in replies] == [(6, INVALID), (7, INVALID)]


AMBIGUOUS = {
    "another case": (b'{"amount":1,"Amount":5000}', "could be taken for 'amount'"),
    "another case alone": (b'{"PATH":"/etc"}', "could be taken for 'path'"),
    "a nested name": (b'{"options":{"dryRun":false}}', "could be taken for 'dry_run'"),
    "undeclared twins": (b'{"to":"a","To":"b"}', "differ only in case"),
    "a prototype": (b'{"__proto__":{"amount":5000}}', "__proto__"),
    "a large integer": (b'{"amount":9007199254740993}', "more digits"),
    "a long fraction": (b'{"paths":[100.000000000000000001]}', "more digits"),
    "an underflow": (b'{"amount":1e-999}', "more digits"),
    "half a pair": (b'{"path":"a\\ud800"}', "surrogate"),
    "half a list in a string": (b'{"paths":"[1,"}', "JSON inside a string"),
    "a list in a string for a number": (b'{"amount":"[1]"}', "JSON inside a string"),
    "a key twice in a string": (rb'{"options":"{\"a\":1,\"a\":2}"}', "JSON inside a string"),
    "another case in a string": (rb'{"options":"{\"dryRun\":true}"}', "taken for 'dry_run'"),
    "a deep list in a string": (b'{"paths":"%s"}' % (b"[" * 200 + b"]" * 200), "levels deep"),
}


@pytest.mark.parametrize(("arguments", "why"), AMBIGUOUS.values(), ids=list(AMBIGUOUS))
def test_ambiguous_arguments_get_a_tool_error(shared_place, proxy, arguments, why):
    before = shared_place.calls()
    proxy.write(call(arguments))
    result = proxy.read()["result"]
    assert result["isError"] and why in result["content"][0]["text"]
    assert shared_place.calls() == before


def test_a_tool_name_in_another_case_is_refused(proxy):
    assert proxy.refusal("Charge") == "BadArguments"


def test_a_call_is_written_afresh_with_all_its_fields(shared_place, proxy):
    arguments = '{\r"amount":0.10000000000000001,"path":"[é\u2028","env":{"a":1,"A":2}}'
    proxy.write(b"\xef\xbb\xbf" + call(arguments.encode(), more=b',"extra":[1]') + b"\r")
    assert proxy.read() == {"jsonrpc": "2.0", "id": 7, "result": DONE}
    line, action = shared_place.received()[-1], shared_place.actions()[-1]
    assert line.decode("ascii").isprintable()
    assert json.loads(line)["params"] == {
        "name": "charge",
        "arguments": {"amount": 0.1, "path": "[é\u2028", "env": {"a": 1, "A": 2}},
        "extra": [1],
        "_meta": {"wal-gateway/idempotency-key": action.idempotency_key},
    }
    assert json.loads(line)["params"]["arguments"] == action.args


@pytest.mark.parametrize(
    "line",
    [
        '{ "method": "x/new", "later": [1.50, 12345678901234567890123, "é"] }'.encode(),
        b'{"id":"from the server","result":{"a":1,"A":2}}',
        b'[{"method":"a"}, {"id":1,"method":"ping"}]',
        b'{"method":"notifications/cancelled","params":{"requestId":[99]}}',
    ],
)
def test_other_messages_pass_byte_for_byte(shared_place, proxy, line):
    assert forwarded_by(shared_place, proxy, b"\n \n" + line) == ([line], [])


def test_a_call_between_line_ends_inside_another_message_stays_inside_it(shared_place, proxy):
    line = b'{"method":"x","a":"\xe2\x80\xa8\xc2\x85","params":\r%s\r}' % call()
    [forwarded], _ = forwarded_by(shared_place, proxy, line)
    assert len(forwarded.decode().splitlines()) == 1
    assert json.loads(forwarded) == json.loads(line)


def test_a_result_keeps_the_servers_own_bytes(proxy):
    raw = '{"result": {"content": [], "n": 1.10000000000000000001},  "id": ID}'
    id = proxy.begin("look", script={"raw": raw})
    assert proxy.line() == raw.replace("ID", str(id)).encode() + b"\n"


def test_a_result_that_quotes_the_requests_id_is_left_alone(proxy):
    result = proxy.call("look", script={"raw": '{"result":{"content":[],"of":ID},"id":ID}'})
    assert result["of"].startswith("wal-gateway-")
