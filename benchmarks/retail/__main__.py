"""Replays the expected calls of tau2-bench's retail tasks under the shop's policy, as rules.

    python -m benchmarks.retail FOLDER

FOLDER is `data/tau2/domains/retail` of sierra-research/tau2-bench, which its authors at Sierra
made and publish under the MIT licence. docs/retail.md has the results.
"""

import argparse
import json
import logging
import sys
import tempfile
from pathlib import Path

from benchmarks.retail.replay import replay

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("folder", type=Path, help="It holds db.json and tasks.json.")
folder = parser.parse_args().folder
db, tasks = (json.loads((folder / f"{name}.json").read_bytes()) for name in ("db", "tasks"))
logging.getLogger("wal_gateway").setLevel(logging.ERROR)
with tempfile.TemporaryDirectory() as logs:
    tally = replay(db, tasks, Path(logs))
print(tally)
sys.exit(bool(tally.faults))
