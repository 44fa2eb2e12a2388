import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checkers count too."""
    graph = grimp.build_graph("wal_gateway", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # or it names the circle
    assert order.index("wal_gateway.store.sql") < order.index("wal_gateway.store")
