"""Arguments and results as JSON trees. docs/records.md is the reference."""

from wal_gateway.records.values.decode import restore, restore_exactly
from wal_gateway.records.values.tags import Json, Unconvertible
from wal_gateway.records.values.trees import Converter, secret_tree, to_tree
from wal_gateway.records.values.validate import check_tree
from wal_gateway.records.values.views import canonical, displayable, dump, holds_secret, load, plain

__all__ = [
    "Converter",
    "Json",
    "Unconvertible",
    "canonical",
    "check_tree",
    "displayable",
    "dump",
    "holds_secret",
    "load",
    "plain",
    "restore",
    "restore_exactly",
    "secret_tree",
    "to_tree",
]
