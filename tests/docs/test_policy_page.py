"""Every example in docs/policy.md is a policy that loads, passes its tests and draws no warning."""

import re
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML
from rule_files import policy_of

from wal_gateway.policy import InvalidPolicy, Source, compile_policy
from wal_gateway.policy.language import json_schema
from wal_gateway.policy_tools.check import check
from wal_gateway.policy_tools.test_runner import run_tests

MANUAL = (Path(__file__).parents[2] / "docs/policy.md").read_text()
EXAMPLES = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_works(example, tmp_path):
    policy = policy_of(example, base_dir=tmp_path)
    report = run_tests(policy)
    assert (report.failures, report.unreached, check(policy)) == ((), (), ())
    data = YAML(typ="safe", pure=True).load(re.sub(r"now: ([\w:-]+)", r"now: '\1'", example))
    jsonschema.validate(data, json_schema())


def test_the_error_shown_is_the_error_given():
    text = "rules:\n  - id: a\n    deny: t\n    wehn: args.amount > 100\n"
    with pytest.raises(InvalidPolicy) as caught:
        compile_policy([Source("rules.yaml", text)], base_dir="/")
    assert str(caught.value.problems[0]) in MANUAL


def test_every_key_is_in_the_manual():
    def keys(schema):
        for name, inner in schema.get("properties", {}).items():
            yield name
            yield from keys(inner.get("items", inner))

    assert [key for key in keys(json_schema()) if f"`{key}`" not in MANUAL] == []
