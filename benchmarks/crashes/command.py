"""Break the gateway in many ways, and hold it to its promises. It exits with 1 if one is broken."""

import argparse
import pkgutil
import shutil
import tempfile
import time
from pathlib import Path

from wal_gateway.platforms import IS_WINDOWS

from .builds import BUILDS
from .disks import NoLoopMounts
from .judge import PROMISES
from .trial import Trial

# Each is imported only if it is chosen, since all but `kills` need Linux.
CAMPAIGNS = {
    "kills": ("campaigns:kills", 10_000),
    "served": ("campaigns:served", 1000),
    "everyday": ("everyday.campaigns:everyday", 10_000),
    "everyday-postgres": ("everyday.campaigns:everyday_on_postgres", 300),
    "everyday-served": ("everyday.campaigns:everyday_served", 300),
    "holds": ("everyday.workloads:needless_holds", 2000),
    "syscalls": ("syscalls:syscalls", 100),
    "full-disk": ("campaigns:full_disk", 100),
    "power-loss": ("campaigns:power_loss", 300),
    "parsers": ("parsers:parsers", 3000),
}
_SHOWN_VIOLATIONS = 10


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.crashes", description=__doc__)
    parser.add_argument("campaign", choices=CAMPAIGNS)
    parser.add_argument("count", type=int, nargs="?")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--build", choices=BUILDS, default="sound")
    given = parser.parse_args()
    if given.build != "sound" and given.campaign.endswith(("served", "holds")):
        parser.error(f"{given.campaign} has no broken builds")
    if IS_WINDOWS and given.campaign != "kills":
        parser.error(f"{given.campaign} needs Linux. On Windows, choose kills")
    name, count = CAMPAIGNS[given.campaign]
    campaign = pkgutil.resolve_name(f"{__package__}.{name}")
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
