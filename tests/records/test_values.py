import collections
import dataclasses
import datetime
import enum
import json
import pathlib
from decimal import Decimal

import attrs
import pydantic
import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st
from support import VECTORS

from wal_gateway.records import record, values

SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**70), 2**70),
    st.floats(allow_nan=False),
    st.text(st.characters(codec=None)),
    st.sampled_from(["$", "v", "bytes", "\ud800"]),
    st.binary(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes(),
    st.timedeltas(),
    st.uuids(),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(SCALARS, inner, max_size=3)
        | st.sets(SCALARS, max_size=3)
    ),
    max_leaves=6,
)


def canonical(value):
    return values.canonical(values.to_tree(value))


def through_the_log(value, annotation=object):
    return values.restore_exactly(values.load(values.dump(values.to_tree(value))), annotation)


@pytest.mark.extended
@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_the_rfc_8785_vectors(name):
    folder = VECTORS / "jcs" / "testdata"
    if not folder.is_dir():
        pytest.skip("the RFC 8785 vectors are not beside this checkout")
    given_json = json.loads((folder / "input" / f"{name}.json").read_bytes())
    assert values.canonical(given_json) == (folder / "output" / f"{name}.json").read_bytes()


def plain_json(text, integers):
    floats = st.floats(allow_nan=False, allow_infinity=False) | st.floats(1e-4, 1e16)
    return st.recursive(
        st.none() | st.booleans() | integers | floats | text,
        lambda inner: st.lists(inner) | st.dictionaries(text.filter(lambda k: k != "$"), inner),
        max_leaves=8,
    )


@pytest.mark.slow
@settings(max_examples=200)
@given(
    plain_json(st.text() | st.text(st.characters(max_codepoint=128)), st.integers(-(2**52), 2**52))
)
def test_the_canonical_form_is_what_the_reference_library_writes(tree):
    assert values.canonical(tree) == rfc8785.dumps(tree)


@given(st.lists(st.text(st.characters(codec=None)) | st.text("a\x7f\x1f\b/") | st.integers()))
def test_a_records_text_is_escaped_as_the_standard_library_does(fields):
    assert record.ascii_json(fields) == json.dumps(fields, separators=(",", ":")).encode()


@given(VALUES)
def test_a_value_comes_back_from_the_log_equal(value):
    restored = through_the_log(value)
    assert restored == value
    assert type(restored) is type(value)
    json.dumps(values.displayable(values.to_tree(value)), allow_nan=False)


@given(VALUES)
def test_a_value_and_the_json_of_its_tagged_form_never_share_a_hash(value):
    tree = values.to_tree(value)
    assert (canonical(tree) == canonical(value)) == (tree == value)


def test_unequal_values_never_share_a_hash():
    alike = [1, True, "1", b"1", [1], (1,), {1}, {1: 1}, {"1": 1}, Decimal("1.1"), 1.1, 0.0, -0.0]
    alike += [
        2**53,
        2**53 + 1,
        None,
        float("nan"),
        pydantic.SecretStr("a"),
        pydantic.SecretStr("b"),
    ]
    assert len(set(map(canonical, alike))) == len(alike)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (20, 20.0),
        (Decimal("5.0"), Decimal("5.00")),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({1: 1, 2: 2}, {2: 2, 1: 1}),
        (collections.OrderedDict(a=1), {"a": 1}),
    ],
)
def test_equal_values_share_a_hash(one, other):
    assert canonical(one) == canonical(other)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Line:
    sku: str
    colour: Colour


@attrs.frozen
class Basket:
    _lines: list[Line]
    cents: int = attrs.field(converter=lambda euros: euros * 100)


class Order(pydantic.BaseModel):
    baskets: pydantic.SkipValidation[list[Basket]]
    site: pydantic.HttpUrl
    note: str = ""
    model_config = pydantic.ConfigDict(arbitrary_types_allowed=True)


ORDER = Order(baskets=[Basket([Line("x", Colour.RED)], 2)], site="https://shop.test/")


def test_models_come_back_as_the_annotation_says_and_converters_do_not_run_twice():
    restored = through_the_log([ORDER], list[Order] | None)
    assert restored == [ORDER]
    assert restored[0].model_fields_set == {"baskets", "site"}


def test_rules_see_models_as_dicts_and_no_secret():
    extra = {
        "at": datetime.date(2026, 1, 2),
        "pin": pydantic.SecretStr("1"),
        "p": pathlib.Path("a"),
    }
    assert values.plain(values.to_tree([ORDER, extra])) == [
        {
            "baskets": [{"_lines": [{"sku": "x", "colour": "red"}], "cents": 200}],
            "site": "https://shop.test/",
            "note": "",
        },
        {"at": datetime.date(2026, 1, 2), "p": "a"},
    ]


def test_a_class_that_no_annotation_names_is_never_built():
    tree = values.to_tree(Line("x", Colour.RED))
    assert values.restore(tree) == {"sku": "x", "colour": "red"}
    with pytest.raises(values.Unconvertible, match="no annotation names"):
        values.restore_exactly(tree, dict)


def test_sixteen_mebibytes_are_accepted_and_sizes_past_the_limit_refused():
    assert len(canonical("x" * 2**24)) > 2**24
    doubling = ["x"]
    for _ in range(60):
        doubling = [doubling, doubling]
    for huge in ("x" * 2**27, doubling):
        with pytest.raises(values.Unconvertible, match="64 MiB"):
            values.to_tree(huge)
