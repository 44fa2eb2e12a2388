"""Break the gateway in many ways, and hold it to its promises. It exits with 1 if one is broken."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from . import campaigns
from .builds import BUILDS
from .disks import NoLoopMounts
from .everyday.campaigns import everyday, everyday_on_postgres, everyday_served
from .everyday.workloads import needless_holds
from .judge import PROMISES
from .parsers import parsers
from .syscalls import syscalls
from .trial import Trial

CAMPAIGNS = {
    "kills": (campaigns.kills, 10_000),
    "served": (campaigns.served, 1000),
    "everyday": (everyday, 10_000),
    "everyday-postgres": (everyday_on_postgres, 300),
    "everyday-served": (everyday_served, 300),
    "holds": (needless_holds, 2000),
    "syscalls": (syscalls, 100),
    "full-disk": (campaigns.full_disk, 100),
    "power-loss": (campaigns.power_loss, 300),
    "parsers": (parsers, 3000),
}
_SHOWN_VIOLATIONS = 10


def main(source: argparse.ArgumentParser) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.crashes", description=__doc__, parents=[source]
    )
    parser.add_argument("campaign", choices=CAMPAIGNS)
    parser.add_argument("count", type=int, nargs="?")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--build", choices=BUILDS, default="sound")
    given = parser.parse_args()
    if given.build != "sound" and given.campaign.endswith(("served", "holds")):
        parser.error(f"{given.campaign} has no broken builds")
    campaign, count = CAMPAIGNS[given.campaign]
    began = time.monotonic()
    trial = Trial(Path(tempfile.mkdtemp(prefix="wal-crashes-")), given.seed, BUILDS[given.build])
    try:
        campaign(trial, given.count or count)
    except NoLoopMounts as error:
        parser.error(str(error))

    print(f"{given.campaign}, seed {given.seed}, {time.monotonic() - began:.0f} s")
    for name, number in sorted(trial.tally.items()):
        print(f"{number:>10,}  {name}")
    print("Violations, of which the target is none:")
    for promise in PROMISES:
        found = [how for kind, how in trial.violations if kind == promise]
        print(f"{len(found):>10,}  {promise}")
        for how in found[:_SHOWN_VIOLATIONS]:
            print(f"{'':14}{how}")
    if trial.violations:
        print(f"Their ledgers and logs are in {trial.folder}.")
        return 1
    shutil.rmtree(trial.folder)
    return 0
