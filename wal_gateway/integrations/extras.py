"""Importing a framework that may be missing, or may have changed the names that we rely on."""

import contextlib
import inspect
import pkgutil
from collections.abc import Iterator, Mapping


@contextlib.contextmanager
def needs_extra(extra: str, private_names: Mapping[str, str] | None = None) -> Iterator[None]:
    """Around an adapter's imports, so that it is refused at set-up and not in mid-call.

    `private_names` lists, by module or `module:Class`, the undocumented attributes that the
    adapter uses for want of a public hook. Those that it imports need no listing.
    """
    try:
        for owner, names in (private_names or {}).items():
            _require(owner, names.split())
        yield
    except ImportError as error:
        raise ImportError(
            f"This integration needs its framework, in a version that it knows ({error}). "
            f"Install it with: pip install --upgrade 'wal-gateway[{extra}]'",
            name=error.name,
        ) from error


def _require(path: str, names: list[str]) -> None:
    module = path.partition(":")[0]
    try:
        owner = pkgutil.resolve_name(path if ":" in path else f"{path}:")
    except AttributeError as error:
        raise ImportError(str(error), name=module) from None
    # A field without a default is only an annotation on its class.
    classes = getattr(owner, "__mro__", ())
    for name in names:
        if not (hasattr(owner, name) or any(name in inspect.get_annotations(c) for c in classes)):
            raise ImportError(f"{path} has no {name}", name=module)
