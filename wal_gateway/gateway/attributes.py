"""Checking a run's attributes, which a program or a token gives."""

from collections.abc import Mapping

from wal_gateway.records import values

MAX_BYTES = 16_384


def attributes_tree(given: object) -> values.Json:
    """None if there are none."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise TypeError('Attributes are a mapping from names to values, such as {"tier": "gold"}.')
    try:
        tree = values.to_tree(dict(given))
    except values.Unconvertible as error:
        raise ValueError(f"The attributes cannot be recorded, as {error}.") from None
    if values.holds_secret(tree):
        raise ValueError("Rules never see a secret, so an attribute cannot be one.")
    if len(values.dump(tree)) > MAX_BYTES:
        raise ValueError(
            f"A run's attributes take at most {MAX_BYTES:,} bytes as JSON. Give an id, and look "
            "the rest up as facts."
        )
    return tree or None
