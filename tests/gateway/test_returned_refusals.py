"""`refusals="return"`: which errors become a result, for each form of tool."""

import asyncio
import copy
import functools
import inspect
import json
import threading

import pytest
from sites import die

from wal_gateway import ApprovalRequired, Denied, OutcomeUnknown, Refusal
from wal_gateway.gateway.adapter import Adapter, ToolCall

POLICY = """
rules:
  - {id: small, allow: '*', when: args.amount <= 100}
  - {id: large, ask: '*', when: args.amount == 500}
"""


def hidden(function):
    @functools.wraps(function)
    def passing_on(*args, **kwargs):
        return function(*args, **kwargs)

    return passing_on


def shaped(form, body):
    def plain(amount):
        return body(amount)

    async def coroutine(amount):
        return body(amount)

    def generator(amount):
        yield body(amount)

    async def async_generator(amount):
        yield body(amount)

    function = locals()[form.removeprefix("hidden_")]
    return hidden(function) if form.startswith("hidden_") else function


def result_of(form, work):
    async def main():
        return [await work] if form.endswith("coroutine") else [item async for item in work]

    if form.endswith(("coroutine", "async_generator")):
        [result] = asyncio.run(main())
    else:
        [result] = [work] if form == "plain" else work
    return result


LATER = ["coroutine", "generator", "async_generator"]
forms = pytest.mark.parametrize("form", ["plain", *LATER, *(f"hidden_{each}" for each in LATER)])


@forms
def test_a_refusal_is_the_result_with_the_text_for_a_model(site, form):
    site.policy(POLICY)
    function = shaped(form, lambda amount: site.ledger.add(amount) or "Paid")
    pay = site.gateway().tool("pay", refusals="return")(function)
    paid, denied, asked = (result_of(form, pay(amount)) for amount in (20, 5000, 500))
    assert paid == "Paid" and not isinstance(paid, Refusal) and site.ledger.entries == [20]
    assert isinstance(denied.error, Denied) and denied == denied.error.for_model
    assert isinstance(asked.error, ApprovalRequired) and "wal-gateway" not in asked
    for test in (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    ):
        assert test(pay) == test(function)


@forms
def test_what_the_tool_raises_is_raised_even_another_calls_refusal(site, form):
    site.policy(POLICY)
    gateway = site.gateway()
    inner = gateway.tool("inner")(lambda amount: "Paid")
    outer = gateway.tool("outer", refusals="return")(shaped(form, lambda n: inner(5000 / n)))
    with pytest.raises(ZeroDivisionError):
        result_of(form, outer(0))
    with pytest.raises(Denied):
        result_of(form, outer(1))
    assert "may have taken effect first" in result_of(form, outer(1))


@forms
def test_under_an_integration_it_is_raised_so_that_the_framework_can_pause(site, form):
    site.policy(POLICY)
    adapter = Adapter(site.gateway())
    pay = adapter.gateway.tool("pay", refusals="return")(shaped(form, str))
    position = adapter.position("t1", None)
    with adapter.inside(position, ToolCall("pay", {})), pytest.raises(ApprovalRequired):
        result_of(form, pay(500))


def test_a_timeout_and_a_fault_are_returned_too(site, caplog):
    gateway, released = site.gateway(), threading.Event()
    slow = gateway.tool("slow", timeout=0.5, refusals="return")(lambda _: released.wait(60))
    late, unrecordable = slow(1), slow(released)
    released.set()
    assert isinstance(late.error, OutcomeUnknown) and "may still take effect" in late
    assert "ignore=" in caplog.text and "ignore=" not in unrecordable


def test_a_model_that_was_told_of_a_cut_off_call_may_ask_again(site):
    def work(run, then=str):
        gateway = site.gateway()
        pay = gateway.tool("pay", refusals="return")(lambda amount: site.ledger.add(run) or "Paid")
        with gateway.run(run):
            return [then(pay(20)), pay(20)]

    site.crash(lambda: work("A", lambda _: die()))
    held, made = work("B")
    assert "make the same call again" in held and made == "Paid"
    assert site.ledger.entries == ["A", "B"]


def test_an_executor_returns_them_and_they_travel_as_text(site):
    site.policy(POLICY)
    gateway = site.gateway()
    execute = gateway.executor(refusals="return")(lambda name, args: "Paid")
    assert execute("pay", {"amount": 20}) == "Paid"
    assert "No tool ran" in execute("", {})
    refusal = execute("pay", {"amount": 5000})
    assert json.loads(json.dumps(refusal)) == copy.deepcopy(refusal) == refusal.error.for_model
    gateway.tool("outer")(lambda amount: refusal)(1)
    assert gateway.actions()[-1].result == refusal


def test_an_async_generator_is_still_sent_thrown_into_and_closed(site):
    gateway = site.gateway()

    @gateway.tool(refusals="return")
    async def echo():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"

    async def main():
        items = echo()
        seen = [await anext(items), await items.asend("sent"), await items.athrow(KeyError())]
        await items.aclose()
        return seen

    assert asyncio.run(main()) == ["first", "sent", "caught"]
    assert [each.outcome for each in gateway.actions()] == ["unknown"]


@pytest.mark.parametrize("decorator", ["tool", "executor"])
def test_another_value_is_an_error(site, decorator):
    with pytest.raises(ValueError, match="refusals= is 'raise' or 'return'"):
        getattr(site.gateway(), decorator)(refusals=True)
