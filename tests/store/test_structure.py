import ast
import graphlib
import re
from pathlib import Path

import grimp

import wal_gateway

PACKAGE = Path(wal_gateway.__file__).parent
LOG_TABLES = "records|payloads|leases|holds|owners|policies|marks|contexts|totals|segments|erased"
SQL_ON_THE_LOG = re.compile(rf"\b(FROM|INTO|UPDATE|JOIN) ({LOG_TABLES})\b")


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checkers count too."""
    graph = grimp.build_graph("wal_gateway", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # or it names the circle
    assert order.index("wal_gateway.store.sql") < order.index("wal_gateway.store")


def reaches_the_database(node):
    if isinstance(node, ast.Attribute) and node.attr == "db":
        return ast.unparse(node.value).endswith(("view", "transaction", "index"))
    return isinstance(node, ast.Constant) and bool(SQL_ON_THE_LOG.search(str(node.value)))


def test_only_the_store_uses_the_logs_database():
    found = {
        path.relative_to(PACKAGE): [node.lineno for node in nodes]
        for path in PACKAGE.rglob("*.py")
        if (nodes := [*filter(reaches_the_database, ast.walk(ast.parse(path.read_bytes())))])
    }
    assert Path("store/tables.py") in found
    assert {path: lines for path, lines in found.items() if path.parts[0] != "store"} == {}
