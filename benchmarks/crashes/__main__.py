"""Chooses the wal_gateway to test, before anything imports one."""

import argparse
import importlib.util
import sys
from pathlib import Path

source = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
source.add_argument("--source", type=Path, help="a checkout whose wal_gateway is tested instead")
if folder := source.parse_known_args()[0].source:
    if not (folder / "wal_gateway" / "__init__.py").is_file():
        source.error(f"{folder} is not a checkout of wal_gateway")
    sys.path.insert(0, str(folder.resolve()))
    package = importlib.import_module("wal_gateway")
    del sys.path[0]
    if importlib.util.find_spec("wal_gateway.platforms") is None:  # the harness itself needs it
        package.__path__.append(str(Path(__file__).parents[2] / "wal_gateway"))
        importlib.import_module("wal_gateway.platforms.processes")
        package.__path__.pop()

sys.exit(importlib.import_module(".command", __package__).main(source))
