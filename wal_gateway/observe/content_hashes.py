"""The hashes under which a file or a value may have entered the log. The content goes nowhere."""

import contextlib
import hashlib
import json
import os
from codecs import BOM_UTF8
from pathlib import Path

from wal_gateway.errors import GatewayError
from wal_gateway.records import values

# A larger file is hashed only as it is.
MAX_VARIED_BYTES = 64 * 2**20


def hashes_of_file(path: str | os.PathLike[str]) -> list[str]:
    """A program reads text without its BOM or its CRs, and may strip or parse it."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_VARIED_BYTES + 1)
            if len(data) > MAX_VARIED_BYTES:
                return [hashlib.file_digest(file, lambda: hashlib.sha256(data)).hexdigest()]
    except OSError as error:
        raise GatewayError(f"{path} cannot be read: {error.strerror}.") from None
    return hashes_of_data(data)


def hashes_of_data(data: bytes) -> list[str]:
    unmarked = data.removeprefix(BOM_UTF8)
    clean = unmarked.replace(b"\r\n", b"\n")
    forms = [data, data.replace(b"\r\n", b"\n"), unmarked, clean, clean.replace(b"\n", b"\r\n")]
    trimmed = (clean.strip(), clean.rstrip(b"\n"), clean.rstrip(b"\n") + b"\n")
    forms += [form for form in trimmed if form.strip()]
    with contextlib.suppress(ValueError, RecursionError, values.Unconvertible):
        forms.append(values.canonical(values.to_tree(json.loads(clean))))
    return sorted({hashlib.sha256(form).hexdigest() for form in forms})


def content_bytes(content: object) -> bytes:
    """What is hashed. Text and bytes are as a file holding them would be."""
    if isinstance(content, str):
        return content.encode("utf-8", "surrogatepass")
    if isinstance(content, bytes | bytearray):
        return bytes(content)
    return values.canonical(values.to_tree(content))


def crlf_hash(content: object) -> str | None:
    """The hash of the file that the text came from, if reading it turned CRLF into LF."""
    if isinstance(content, str) and "\n" in content and "\r" not in content:
        return hash_of_content(content.replace("\n", "\r\n"))
    return None


def hash_of_content(content: object) -> str:
    try:
        return hashlib.sha256(content_bytes(content)).hexdigest()
    except values.Unconvertible as error:
        raise GatewayError(f"No such content can be in the log: {error}.") from None
