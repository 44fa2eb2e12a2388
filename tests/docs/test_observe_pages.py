"""The pages on observing are true: their tables match the code."""

import json
import re

import attrs
import jsonschema
from docs.pages import page
from sample_agent import SCHEMA, Agent

from wal_gateway.observe import vocabulary
from wal_gateway.observe.event import Event
from wal_gateway.observe.metrics import Metrics
from wal_gateway.observe.replay import replay


def rows_under(name, heading):
    """The words in backticks, for each cell of each row of a section's tables."""
    section = page(name).partition(f"# {heading}\n")[2].partition("\n##")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| ")]
    return [[re.findall("`(.+?)`", cell) for cell in row] for row in rows]


def first_column(name, heading):
    return [word for row in rows_under(name, heading) for word in row[0]]


def test_the_sample_event_the_table_and_the_schema_have_the_same_keys():
    jsonschema.Draft202012Validator.check_schema(SCHEMA.schema)
    sample = json.loads(re.search("```json\n(.*?)```", page("events.md"), re.DOTALL)[1])
    SCHEMA.validate(sample)
    keys = [field.name for field in attrs.fields(Event) if field.name != "extensions"]
    assert list(sample) == first_column("events.md", "The event") == keys
    assert SCHEMA.schema["required"] == list(SCHEMA.schema["properties"]) == keys


def test_every_family_is_in_the_tables_and_the_schema():
    own = first_column("events.md", "Families from the gateway")
    assert SCHEMA.schema["properties"]["family"]["enum"] == [*own, *vocabulary.HOST_FAMILIES]
    rows = {
        row[0][0]: row[1:] for row in rows_under("events.md", "Families from the host") if row[0]
    }
    for name, family in vocabulary.HOST_FAMILIES.items():
        results, fields = rows[name]
        assert fields == list(family.fields)
        assert set(family.results) in ({*results}, {*results, *vocabulary.OUTCOMES})
    assert rows["reason_code"] == [list(vocabulary.REASONS)]
    assert rows["operation"] == [list(vocabulary.OPERATIONS)]
    assert rows["role"] == [list(vocabulary.ROLES)]


def test_every_metric_is_listed():
    listed = [first_column("metrics.md", each) for each in ("From the log", "From this process")]
    assert [*listed[0], *listed[1]] == [field.name for field in attrs.fields(Metrics)]


def test_every_key_of_a_replay_is_listed(site):
    Agent(site).do_everything()
    listed = {word for word in first_column("events.md", "Replay") if not word.startswith("--")}
    assert listed == set(replay(site.log))
