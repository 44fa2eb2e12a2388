"""Under trio, an async call is refused before anything runs, and the remedy works."""

import pytest

from wal_gateway import GatewayError

trio = pytest.importorskip("trio")


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_async_tool_or_run_is_refused_and_a_sync_one_works_in_a_thread(site):
    gateway = site.gateway()

    @gateway.tool
    async def pay():
        site.ledger.add("async")

    async def main():
        with pytest.raises(GatewayError, match=r"trio\.to_thread"):
            await pay()
        await trio.to_thread.run_sync(gateway.tool("in_thread")(lambda: site.ledger.add("sync")))
        with pytest.raises(GatewayError, match=r"needs? asyncio"):
            await gateway.tool("returned")(lambda: trio.Event().wait())()
        with pytest.raises(GatewayError, match=r"needs? asyncio"):
            async with gateway.run():
                site.ledger.add("run")

    trio.run(main)
    assert site.ledger.entries == ["sync"]
