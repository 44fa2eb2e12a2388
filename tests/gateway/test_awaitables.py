"""A call ends when the work that its function handed back does."""

import asyncio
from collections.abc import Awaitable

import pytest
from sample_tools import held

from wal_gateway import AlreadyDone, Applied


class Request:
    """Like aiohttp's: nothing is sent until it is awaited or entered."""

    def __init__(self, site, error=None):
        self.site, self.error, self.is_closed = site, error, False

    async def __aenter__(self):
        await asyncio.sleep(0)
        self.site.ledger.add("sent")
        if self.error:
            raise self.error
        return "reply"

    async def __aexit__(self, *_):
        self.is_closed = True

    def __await__(self):
        return self.__aenter__().__await__()


async def by_await(request):
    return await request


async def by_task(request):
    return await asyncio.create_task(request)


async def by_block(request):
    async with request as reply:
        assert not request.is_closed
    assert request.is_closed
    return reply


@pytest.mark.parametrize("finish", [by_await, by_task, by_block])
def test_the_call_ends_when_its_awaitable_does(site, finish):
    gateway = site.gateway()
    post = gateway.tool("post")(lambda error: Request(site, error and TimeoutError()))

    request = post(False)
    assert [action.outcome for action in gateway.actions()] == ["unknown"]
    assert asyncio.run(finish(request)) == "reply"
    held(TimeoutError, asyncio.run, finish(post(True)))

    assert [action.outcome for action in gateway.actions()] == ["succeeded", "unknown"]


def test_an_async_function_may_return_a_row_that_is_awaitable(site):
    row = Request(site)

    @site.gateway().tool
    async def create():
        return row

    assert asyncio.run(create()) is row


@pytest.mark.parametrize("is_async", [False, True])
def test_a_returned_coroutine_is_replayed_as_one_in_a_new_process(site, is_async):
    def life():
        def plain(order):
            return by_await(Request(site))

        async def coroutine(order):
            return plain(order)

        async def main():
            pay = site.gateway().tool("pay", key="{order}")(coroutine if is_async else plain)
            assert await (await pay("A") if is_async else pay("A")) == "reply"

        asyncio.run(main())

    assert site.run(life) == site.run(life) == 0
    assert site.ledger.entries == ["sent"]


def test_a_hooks_result_is_awaitable_if_the_annotation_says_so(site):
    def version():
        @site.gateway().tool(key="{order}")
        def pay(order) -> Awaitable[str]:
            return by_await(Request(site, TimeoutError()))

        pay.reconcile(lambda action: Applied("found"))
        return pay

    held(TimeoutError, asyncio.run, version()("A"))

    assert asyncio.run(version()("A")) == "found"


def test_a_keyed_result_that_cannot_be_recorded_is_warned_of_at_the_first_call(site, caplog):
    connect = site.gateway().tool("connect", key="{host}")(lambda host: object())

    connect("a")
    assert ["cannot be recorded" in message for message in caplog.messages] == [True]
    connect("b")
    held(AlreadyDone, connect, "a")
    assert len(caplog.messages) == 1
