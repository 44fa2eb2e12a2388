import copy
import json

import jsonschema
import pytest
from rule_files import policy_of

from wal_gateway.policy import InvalidPolicy
from wal_gateway.policy.language import json_schema

VALIDATOR = jsonschema.Draft7Validator(json_schema())
APPROVAL = {"approvers": ["f:*"], "self_approval": False, "expires": "1h30m"}
CALL = {"tool": "t", "args": {}, "principal": "p", "target": "x", "effect": "read"}
EVERY_KEY = {
    "version": 1,
    "default": "ask",
    "data": {"inline": ["x", 1]},
    "rules": [
        {
            "id": "r",
            "ask": ["t", "u.*"],
            "principals": "p",
            "targets": ["x"],
            "args": {"a|b.c": {"text": ["x"], "except": "y"}},
            "when": "true",
            "message": "m",
            **APPROVAL,
        }
    ],
    "limits": [
        {"id": "l", "tools": "t", "max": 1.5, "sum": "1", "per": "1d", "by": "run", "then": "ask"}
    ],
    "tools": [
        {"tools": "t", "effect": "read", "labels": ["l"], "timeout": "1s", "errors": "unknown"},
        {"tools": "u", "key": "{a}", "target": "{b}", "secret": "c"},
    ],
    "credentials": [
        {"id": "c", "tools": "t", "identity": "i", "scope": "s", "secret": {"vault": "m/p#f"}}
    ],
    "tests": [
        {"name": "n", "expect": "ask", "labels": [], "trusted": "t", "after": [CALL], **CALL}
    ],
}
REMOVED = object()
# It reads no CEL and applies no pattern to a number, and only it minds quotes around a boolean.
BEYOND_THE_SCHEMA = (("when", -1), ("sum", "true"), ("vault", -1), ("self_approval", "true"))


def loads(data):
    try:
        policy_of(json.dumps(data))
    except InvalidPolicy:
        return False
    return True


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def changed(section, path, replacement):
    data = holder = json.loads(json.dumps({section: EVERY_KEY[section]}))
    for key in path[:-1]:
        holder = holder[key]
    if replacement is REMOVED:
        del holder[path[-1]]
    else:
        holder[path[-1]] = copy.deepcopy(replacement)
    return data


def test_the_schema_is_valid_and_takes_every_key():
    jsonschema.Draft7Validator.check_schema(json_schema())
    VALIDATOR.validate(EVERY_KEY)
    assert loads(EVERY_KEY)


@pytest.mark.slow
@pytest.mark.parametrize("section", EVERY_KEY)
def test_the_schema_and_the_loader_agree_on_every_small_change(section):
    verdicts = set()
    for path in places({section: EVERY_KEY[section]}):
        for replacement in (REMOVED, None, "", "true", -1, [], ["x"], {}, {"unknown": 1}):
            if (path[-1], replacement) in BEYOND_THE_SCHEMA:
                continue
            data = changed(section, path, replacement)
            verdicts.add(loads(data))
            assert VALIDATOR.is_valid(data) == loads(data), (path, replacement)
    assert verdicts == {True, False}


def test_the_schema_knows_data_files_and_the_expressions_of_limits():
    limit = {"id": "l", "tools": "t", "max": "facts.order.total", "by": ["run", "args.id"]}
    assert VALIDATOR.is_valid({"limits": [limit], "data": {"x": {"file": "a.csv", "key": "id"}}})
    assert not VALIDATOR.is_valid({"limits": [{**limit, "by": "user"}]})
    assert not VALIDATOR.is_valid({"data": {"x": {"file": "a.csv", "colum": "id"}}})
    assert not VALIDATOR.is_valid({"data": {"x": {"file": "../a.csv"}}})
