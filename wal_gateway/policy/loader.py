"""From rule files to a policy: all of it, or one error that lists every problem."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from wal_gateway.errors import PolicyError
from wal_gateway.policy.diagnostics import InvalidPolicy, Problems
from wal_gateway.policy.engine import Policy
from wal_gateway.policy.model import Source
from wal_gateway.policy.scans import places_of
from wal_gateway.policy.sources import data_files_of, normalised, read_sources


def load_policy(path: str | os.PathLike[str], base_dir: str | None = None) -> Policy:
    """Relative path patterns start at `base_dir`, which is the working directory by default."""
    sources = read_sources(Path(path))
    return compile_policy(sources, base_dir=base_dir or os.getcwd(), origin=os.fspath(path))


def compile_policy(
    sources: Iterable[Source],
    *,
    base_dir: str,
    origin: str = "",
    is_recorded: bool = False,
    log_places: Iterable[object] = (),
) -> Policy:
    """`origin` is the file or folder that the sources came from, for messages.

    An empty `base_dir` is unknown. A policy that `is_recorded` has been in force, so it is read
    as it was then, whatever its author meant. `log_places` are what `<log>` stands for.
    """
    from wal_gateway.policy import builder, document, language, yaml_pitfalls

    sources, problems = normalised(sources), Problems()
    if not sources:
        raise PolicyError("A policy needs at least one rule file.")
    data_files = data_files_of(sources)
    rules = [source for source in sources if source.name not in data_files]
    is_one_file = [source.name for source in rules] == [os.path.basename(origin)]
    folder = os.path.dirname(origin) if is_one_file else origin
    parsers = (document.Parser(os.path.join(folder, s.name), s.text, problems) for s in rules)
    nodes = [parser.document() for parser in parsers]
    for node in () if is_recorded else nodes:
        yaml_pitfalls.report(node, problems)
    read = (language.FILE.read(node, "", problems) for node in nodes)
    files, data = [file for file in read if file is not None], {}
    if any("data" in file for file in files):
        from wal_gateway.policy.data import loading

        data = loading.load(files, {s.name: s for s in sources}, folder, problems)
    contents = builder.Builder(os.fspath(base_dir), data, problems).build(files)
    if problems:
        raise InvalidPolicy(problems)
    named = (os.path.join(folder, source.name) for source in sources) if origin else ()
    own = {"<log>": places_of(*log_places), "<policy>": places_of(origin, *named)}
    return Policy(sources, os.fspath(base_dir), contents, data_files, own)


def policy_text(policy: Policy) -> bytes:
    """As a log stores it."""
    sources = [{"name": source.name, "text": source.text} for source in policy.sources]
    return json.dumps({"sources": sources, "base_dir": policy.base_dir}).encode()


def compile_stored(text: bytes, base_dir: str | None = None) -> Policy:
    """From what `policy_text` gave. `base_dir` replaces the folder that was stored."""
    stored = json.loads(text)
    sources = [Source(**source) for source in stored["sources"]]
    base_dir = stored["base_dir"] if base_dir is None else base_dir
    return compile_policy(sources, base_dir=base_dir, is_recorded=True)
