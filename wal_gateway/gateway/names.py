"""The limits on names, which are stored in the clear."""

MAX_NAME_LENGTH = 1024
MAX_TARGET_LENGTH = 16384
MAX_FORMER_NAMES = 16


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, not {type(name).__name__}.")
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise ValueError(f"{what} must be 1 to {MAX_NAME_LENGTH} printable characters.")
    return str.__str__(name)  # a member of a `(str, Enum)` would format as `Class.NAME`
