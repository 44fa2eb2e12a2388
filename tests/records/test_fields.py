import json

import attrs
import pytest

from wal_gateway.records import kinds, record
from wal_gateway.records.fields import from_fields


def stored(body, **changes):
    raw = record.encode(body, 1, record.NO_PREVIOUS, 0, 0, None, None).raw
    return json.dumps(json.loads(raw) | changes).encode()


def test_unknown_fields_are_passed_over():
    body = kinds.PayloadRead([1, 2], "ada")
    assert record.decode(stored(body, added_later=[None])).body == body


@pytest.mark.parametrize("wrong", [None, "12", [True], ["1"], [[1]], {"1": 1}, 1])
def test_a_list_holds_exactly_its_type(wrong):
    body = kinds.PayloadRead([1], "ada")
    with pytest.raises(record.MalformedRecord):
        record.decode(stored(body, **{attrs.fields(type(body))[0].name: wrong}))


@pytest.mark.parametrize("kind", kinds.BODY_TYPES.values())
def test_no_field_takes_a_fraction(kind):
    for field in attrs.fields(kind):
        with pytest.raises(TypeError, match="cannot be of type float"):
            from_fields(kind, {field.name: 0.5})
