"""Finding the equality by which a loop over `run.results` can be answered from an index.

In `run.results('g').exists(r, r.args.id == args.id && ...)`, an item with another id changes
nothing. Leaving those out keeps a decision as cheap in a long run as in a short one.
"""

from collections.abc import Iterator

from wal_gateway.policy.conditions.tree import Expr


def is_exists(loop: Expr) -> bool:
    """Equal items then count as one."""
    return loop.children[3].name == "_||_"


def equality(loop: Expr) -> tuple[tuple[str, ...], Expr] | None:
    """A field of the item, and what it must equal. A constant is likely to select less well."""
    step = loop.children[3]
    if is_exists(loop):
        test = step.children[1]
    elif step.name == "_?_:_":  # `filter`, `exists_one`, and `map` with a filter
        test = step.children[0]
    else:
        return None
    found = [
        (path, other)
        for clause in _clauses(test)
        if clause.name == "_==_"
        for own, other in (clause.children, clause.children[::-1])
        if (path := field_of(own, loop.name))
        and not any(part.kind == "name" and part.name == loop.name for part in other.walk())
    ]
    return min(found, key=lambda pair: pair[1].kind == "constant", default=None)


def _clauses(test: Expr) -> Iterator[Expr]:
    if test.name == "_&&_":
        for child in test.children:
            yield from _clauses(child)
    else:
        yield test


def field_of(tree: Expr, item: str) -> tuple[str, ...] | None:
    if tree.kind == "name":
        return () if tree.name == item else None
    if tree.kind == "select":
        name = tree.name
    elif tree.name == "_[_]" and tree.children[1].kind == "constant":
        name = tree.children[1].value
    else:
        return None
    holder = field_of(tree.children[0], item)
    return (*holder, name) if holder is not None and isinstance(name, str) else None
