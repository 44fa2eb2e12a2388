"""Whether JSON from another process is a tree that could have been made here."""

from wal_gateway.records.values.tags import SCALARS, TAG, Json, Unconvertible, read_scalar
from wal_gateway.records.values.trees import MAX_DEPTH, to_tree

_LISTS = ("tuple", "set")
_NAMED = ("enum", "url", "root", "object")


def check_tree(tree: Json, depth: int = 0) -> None:
    if depth > MAX_DEPTH + 2:
        raise Unconvertible(f"it nests more than {MAX_DEPTH} levels deep")
    if type(tree) is dict and TAG in tree:
        members = _members_of_tagged(tree)
    elif type(tree) is dict:
        members = [*tree, *tree.values()]
    elif type(tree) is list:
        members = tree
    elif type(to_tree(tree)) is dict:
        raise Unconvertible("it holds a number or a string that needs a tagged form")
    else:
        return
    for member in members:
        if type(member) is not str or not member.isascii():
            check_tree(member, depth + 1)


def _members_of_tagged(tree: dict[str, Json]) -> list[Json]:
    tag, content = tree[TAG], tree.get("v")
    names = {TAG, "v", "type"} if tag in _NAMED else {TAG, "v"}
    try:
        if tree.keys() - ({"unset"} if tag == "object" else set()) != names:
            raise ValueError
        labels = [tree.get("type", ""), *tree.get("unset", ())]
        if not all(type(label) is str and label.isprintable() for label in labels):
            raise ValueError
        if tag in SCALARS:
            read_scalar(tag, content)
            return [content]
        if tag in _LISTS and type(content) is list:
            return content
        if tag == "map" and all(type(pair) is list and len(pair) == 2 for pair in tree["v"]):
            return [member for pair in tree["v"] for member in pair]
        if tag in _NAMED or (tag == "secret" and type(content) is str):
            return [content]
    except (ValueError, TypeError, LookupError, ArithmeticError):
        pass
    raise Unconvertible('it has an object with the key "$" that is not a tagged form')
