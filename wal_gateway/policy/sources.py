"""Finding and reading rule files, and the data files that they name."""

import codecs
import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from wal_gateway.errors import PolicyError
from wal_gateway.policy.model import DATA_FOLDER, Source
from wal_gateway.text import visible

MAX_BYTES = 4 * 1024 * 1024
MAX_DATA_BYTES = 16 * 1024 * 1024
MAX_FOLDER_ENTRIES = 10_000

_SUFFIXES = (".yaml", ".yml")
_REMEDY = "Correct the path, or run `wal-gateway init` to write a first policy."
# Hidden files, which include a ConfigMap's `..data`, and what editors leave behind.
_SKIPPED_PREFIXES = (".", "#", "~")
# Backups, and copies that were set aside on purpose.
_SET_ASIDE = re.compile(
    r"(~|#|\.(bak\d*|backup|old|orig|rej|save(\.\d+)?|sw[a-p]|te?mp|new|disabled|off|example"
    r"|sample|dist|(dpkg|ucf)-\w+|rpm\w+)|___jb_\w+|:zone\.identifier)$"
)
_NEARLY_YAML = re.compile(r"[.,_ ](ya?ml|yam|yal|yalm|ylm|ymal|yamll|ymll|yaaml|aml)\W*$")
_YAML_WITHIN = re.compile(r"\.ya?ml\b")
# A file with one of these endings is judged by how it begins.
_PLAIN_SUFFIXES = ("", ".txt", ".text", ".json", ".jsonc", ".json5", ".conf", ".cfg", ".rules")
_RULES = re.compile(
    r"(?:\s|#.*|---|```\w*|version: *1|default: *\w+)*+(?:rules|limits|tools|credentials):"
    r"""|\s*\{(?s:.*?)\b(?:rules|limits|tools|credentials)["']?\s*:\s*\["""
)
_NAMES_A_FILE = re.compile(r"""\.(csv|json|ya?ml)\b""", re.IGNORECASE)
_SECTION = re.compile(
    r"""(^|[{,])\s*["']?(version|default|rules|limits|tools|credentials|tests|data)["']?\s*:""",
    re.M,
)
# A file's times are coarse, so one that was changed so lately may change again unnoticed.
_SETTLED_SECONDS = 3

# Each data file as it was last read, and its state then. Rules are polled, and lists are large.
_data_read: dict[Path, tuple[object, Source]] = {}


def read_sources(path: Path) -> tuple[Source, ...]:
    """The rule file at `path`, or those in that folder and its sub-folders, in order of name.

    Of the `data` folder, only the files that the rules name are taken as data. It may hold
    anything else, and all that is read here goes into the log.
    """
    try:
        if not path.exists():
            raise PolicyError(f"There is no policy at {_shown(path)}. {_remedy_for_missing(path)}")
        if not path.is_dir():
            rules = _read_all({path.name: path})
            return _in_order(*rules, *_read_data(path.parent, data_files_of(rules)))
        files = {file.relative_to(path).as_posix(): file for file in _rule_files(path)}
        inside = {name: files.pop(name) for name in [*files] if name.startswith(DATA_FOLDER)}
        rules = _read_all(files)
        named = data_files_of(rules)
        if more := {n: file for n, file in inside.items() if n not in named and _has_rules(file)}:
            rules = _read_all(files | more)
        if not rules:
            raise PolicyError(f"The folder {_shown(path)} holds no .yaml or .yml file. {_REMEDY}")
        return _in_order(*rules, *_read_data(path, named))
    except OSError as error:
        raise PolicyError(
            f"The policy cannot be read: {_shown(error.filename or path)}: {error.strerror}."
        ) from None


def _remedy_for_missing(path: Path) -> str:
    if path.name and (saved := path.with_name(f"{path.name}.txt")).is_file():
        return (
            f"An editor has saved it as {_shown(saved.name)}, so remove the `.txt` from that name."
        )
    return _REMEDY


def data_files_of(sources: Iterable[Source]) -> set[str]:
    """The names of the data files that these rule files need."""
    texts = [each.text for each in sources if not each.name.startswith(DATA_FOLDER)]
    texts = [text for text in texts if "data" in text and _NAMES_A_FILE.search(text)]
    if not texts:
        return set()
    from wal_gateway.policy.data.declarations import files_named_in

    return {name for text in texts for name in files_named_in(text)}


def _in_order(*sources: Source) -> tuple[Source, ...]:
    return tuple(sorted(sources, key=lambda source: source.name))


def normalised(sources: Iterable[Source]) -> tuple[Source, ...]:
    """In order of name, without a byte order mark, and with line feeds."""
    return tuple(
        Source(each.name, re.sub("\r\n?", "\n", each.text.removeprefix("\ufeff")))
        for each in _in_order(*sources)
    )


def digest_of(sources: Iterable[Source]) -> str:
    texts = json.dumps([[source.name, source.text] for source in sources])
    return f"sha256:{hashlib.sha256(texts.encode()).hexdigest()}"


def _rule_files(root: Path) -> Iterator[Path]:
    folders, visited, entries = [root], set(), 0
    while folders:
        folder = folders.pop()
        if (real := os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        names = sorted(os.listdir(folder), reverse=True)
        entries += len(names)
        if entries > MAX_FOLDER_ENTRIES:
            raise PolicyError(
                f"The folder {_shown(root)} holds more than {MAX_FOLDER_ENTRIES:,} files and "
                "folders. Give the rule files a folder of their own."
            )
        for entry in (folder / name for name in names if not name.startswith(_SKIPPED_PREFIXES)):
            if entry.is_dir():
                folders.append(entry)
            elif entry.name.lower().endswith(_SUFFIXES):
                yield entry
            elif not _could_be_data(entry, root) and _is_misnamed(entry):
                raise PolicyError(
                    f"{_shown(entry)} looks like a rule file, but only names that end in .yaml or "
                    ".yml load, so its rules would be missing. Rename it, or move it out of the "
                    "folder."
                )


def _could_be_data(file: Path, root: Path) -> bool:
    return file.suffix.lower() in (".json", ".csv") and file.is_relative_to(root / DATA_FOLDER)


def _is_misnamed(file: Path) -> bool:
    name = file.name.lower()
    if _SET_ASIDE.search(name) or name.startswith("readme"):
        return False
    if _NEARLY_YAML.search(name) or _YAML_WITHIN.search(name):
        return True
    if file.suffix.lower() not in _PLAIN_SUFFIXES or not file.is_file():
        return False
    try:
        with file.open("rb") as stream:
            start = stream.read(8192)
    except OSError:  # such as a secret that is kept beside the rules
        return False
    # Without what is not ASCII, UTF-16 and a byte order mark read like any other text.
    return bool(_RULES.match(start.decode("ascii", "ignore").replace("\0", "")))


def _has_rules(file: Path) -> bool:
    """So that rules in a folder that happens to be named `data` are never left out."""
    start = _content(file, 65536).decode("ascii", "ignore").replace("\0", "")
    return bool(_SECTION.search(start))


def _read_data(root: Path, names: Iterable[str]) -> Iterator[Source]:
    """A missing file is left for the loader, which knows where it is named."""
    room = MAX_DATA_BYTES
    for name in sorted(names):
        if not os.path.lexists(file := root / name):
            continue
        found = file.stat()
        if (room := room - found.st_size) < 0:
            raise PolicyError(
                f"With {_shown(file)} the policy's data files are larger than "
                f"{MAX_DATA_BYTES >> 20} MiB. Remove unused columns, or use `facts:`."
            )
        state = (
            name,
            found.st_dev,
            found.st_ino,
            found.st_size,
            found.st_mtime_ns,
            found.st_ctime_ns,
        )
        known, source = _data_read.get(file, (None, None))
        if source is None or known != state:
            is_settled = time.time() - found.st_ctime > _SETTLED_SECONDS
            [source] = normalised([Source(name, _decoded(file, _content(file, found.st_size)))])
            _data_read[file] = state if is_settled else None, source
        yield source


def _content(file: Path, most: int) -> bytes:
    """One byte more than `most`, if the file has it."""
    if not file.is_file():  # reading a pipe could wait for good
        raise PolicyError(
            f"{_shown(file)} is a broken link or not a regular file. Repair or remove it."
        )
    with file.open("rb") as stream:
        return stream.read(min(os.fstat(stream.fileno()).st_size, most) + 1)


def _read_all(files: dict[str, Path]) -> tuple[Source, ...]:
    sources, room = [], MAX_BYTES
    for name, file in files.items():
        content = _content(file, room)
        room -= len(content)
        if room < 0:
            raise PolicyError(
                f"With {_shown(file)} the policy is larger than {MAX_BYTES >> 20} MiB. Use globs "
                "to make it shorter, and move long lists to data files."
            )
        sources.append(Source(name, _decoded(file, content)))
    return normalised(sources)


def _decoded(file: Path, content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise PolicyError(
            f"{_shown(file)}:1: this is not UTF-8 text but UTF-16, which Windows PowerShell's `>` "
            'and the choice "Unicode" in editors give. Save the file as UTF-8.'
        )
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise PolicyError(
            f"{_shown(file)}:{line}: this is not UTF-8 text. The byte "
            f"0x{content[error.start]:02X} may be a letter in a Windows code page, which editors "
            'call "ANSI". Save the file as UTF-8.'
        ) from None


def _shown(path: object) -> str:
    return visible(str(path))
