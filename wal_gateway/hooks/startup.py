"""Where a resident process begins. Those that lose the race end before they import much."""

import os
import sys
from pathlib import Path

from wal_gateway import platforms
from wal_gateway.errors import GatewayError

LOCK = "resident.lock"


def main(folder: str) -> None:
    if not platforms.is_private(folder):
        sys.exit(f"Other users can open {folder}. Make it private to yourself.")
    if not platforms.Lock(Path(folder, LOCK)).acquire():
        return
    import asyncio
    import logging

    from wal_gateway.hooks.resident import Resident

    async def serve() -> None:
        await Resident(Path(folder)).serve()
        # An orderly exit would report the calls under way, which is the next process's job.
        os._exit(0)

    # The library's warnings are advice for a program's author.
    logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(message)s")
    try:
        asyncio.run(serve())
    except GatewayError as error:
        sys.exit(str(error))
