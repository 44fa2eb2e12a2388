from __future__ import annotations

import asyncio
import concurrent.futures
import dataclasses
import enum
import inspect
import itertools
import typing
from decimal import Decimal

import attrs
import pydantic
import pytest

from wal_gateway import BadArguments, Denied, Gateway, PolicyError, testing

if typing.TYPE_CHECKING:
    from sqlite3 import Connection


class Model(pydantic.BaseModel):
    amount: float


@dataclasses.dataclass
class Data:
    amount: Decimal


@attrs.define
class Attrs:
    amount: int


def states(gateway):
    return [action.state for action in gateway.actions()]


def test_signature_annotations_and_docstring_stay_as_they_were(site):
    def pay(order: Model, note: str = "") -> Data:
        """Pay an order."""

    guarded = site.gateway().tool(pay)
    assert inspect.signature(guarded) == inspect.signature(pay)
    assert typing.get_type_hints(guarded) == {"order": Model, "note": str, "return": Data}
    assert (guarded.__name__, guarded.__doc__) == ("pay", "Pay an order.")
    assert not site.log.exists()


def test_each_instance_keeps_its_state_and_self_is_not_logged(site):
    gateway = site.gateway()

    class Account:
        def __init__(self, name):
            self.name, self.balance = name, 0

        @gateway.tool(target="account/{self.name}")
        def deposit(self, amount):
            self.balance += amount

    one, two = Account("one"), Account("two")
    one.deposit(1), two.deposit(2)
    assert (one.balance, two.balance) == (1, 2)
    assert [(a.target, a.args) for a in gateway.actions()] == [
        ("account/one", {"amount": 1}),
        ("account/two", {"amount": 2}),
    ]


def test_a_generator_is_logged_before_its_first_step_and_completed_when_exhausted(site):
    gateway = site.gateway()

    @gateway.tool(key="{n}")
    def count(n):
        site.ledger.add(states(gateway))
        yield from range(n)

    items = count(2)
    assert (next(items), next(items), states(gateway)) == (0, 1, ["started_unknown"])
    assert (list(items), states(gateway)) == ([], ["completed"])
    assert list(count(2)) == [0, 1]
    assert site.ledger.entries == [["started_unknown"]]


def test_a_generator_that_is_dropped_midway_stays_unknown(site):
    gateway = site.gateway()

    @gateway.tool
    def count():
        yield from range(5)

    next(count())
    assert [action.disposition for action in gateway.recover().started_unknown] == ["quarantined"]


def test_an_async_generator_is_completed_only_when_exhausted(site):
    gateway = site.gateway()

    @gateway.tool
    async def count():
        yield 1

    async def main():
        return [states(gateway) async for _ in count()]

    assert asyncio.run(main()) == [["started_unknown"]]
    assert gateway.actions()[0].result == [1]


@pytest.mark.parametrize("hidden", [False, True])
def test_an_async_callable_is_completed_only_once_awaited(site, hidden):
    gateway = site.gateway()

    class Sender:
        async def __call__(self, text):
            await asyncio.sleep(0)
            return states(gateway)

    send = gateway.tool("send")((lambda text: Sender()(text)) if hidden else Sender())
    assert asyncio.run(send("hi")) == ["started_unknown"] == gateway.actions()[0].result


@pytest.mark.parametrize("kind", [Model, Data, Attrs])
def test_a_models_fields_are_visible_to_rules(site, kind):
    site.policy("rules: [{id: small, allow: pay, when: args.order.amount <= 100}]")
    gateway = site.gateway()

    @gateway.tool(ignore="db")
    def pay(order: Model | Data | Attrs, db: Connection | None = None):
        return "paid"

    assert pay(kind(amount=100), db=object()) == "paid"
    assert gateway.actions()[0].args == {"order": kind(amount=100)}
    with pytest.raises(Denied):
        pay(kind(amount=101))


def test_an_argument_of_another_type_than_its_annotation_cannot_slip_past_a_deny(site):
    site.policy("rules: [{id: all, allow: '*'}, {id: root, deny: drop, when: args.user == 0}]")

    @site.gateway().tool
    def drop(user: int):
        pass

    with pytest.raises(Denied, match="root"):
        drop("0")


def test_keyword_arguments_are_visible_by_their_own_names(site):
    site.policy("rules: [{id: dry, allow: run, when: args.dry && size(args.steps) == 2}]")
    run = site.gateway().tool("run")(lambda *steps, **options: "ran")
    assert run(1, 2, dry=True) == "ran"
    with pytest.raises(Denied):
        run(1, 2, dry=False)


def test_an_endless_iterator_or_a_cycle_is_refused_at_once(site):
    echo = site.gateway().tool("echo")(lambda value: site.ledger.add("ran"))
    endless, cycle = itertools.count(), {}
    cycle["self"] = cycle
    for value in (endless, [endless], cycle, object()):
        with pytest.raises(BadArguments, match=r"'value'.*ignore=\['value'\]"):
            echo(value)
    assert next(endless) == 0
    assert site.ledger.entries == []


def test_a_key_is_the_same_for_equal_numbers_and_may_be_a_function(site):
    gateway = site.gateway()
    by_text = gateway.tool("a", key="{order}:{amount}")(lambda order, amount: site.ledger.add("a"))
    by_function = gateway.tool("b", key=lambda order: order)(lambda order: site.ledger.add("b"))
    by_text("A", 20), by_text("A", 20.0), by_function("A"), by_function("A")
    assert site.ledger.entries == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "{order}"}, "Did you mean `order_id`"),
        ({"secret": "tokn"}, "Did you mean `token`"),
        ({"target": "{token}", "secret": "token"}, "in the clear"),
        ({"target": "{}"}, "Name a parameter"),
        ({"effect": "readonly"}, "effect= is"),
        ({"timeout": -1}, "number of seconds"),
    ],
)
def test_a_wrong_option_is_refused_when_the_tool_is_defined(options, message):
    with pytest.raises(ValueError, match=message):
        Gateway().tool(**options)(lambda order_id, token: None)


def test_a_missing_policy_is_an_error_at_first_use_and_leaves_no_log(tmp_path):
    (tmp_path / "empty").mkdir()
    for policies in ("missing", "empty"):
        tool = Gateway(tmp_path / "wal", tmp_path / policies).tool("a")(lambda: None)
        with pytest.raises(PolicyError, match=policies):
            tool()
    assert not (tmp_path / "wal").exists()


def test_isolated_swaps_in_an_empty_log_and_then_swaps_back(site):
    gateway = site.gateway()
    pay = gateway.tool("pay", key="{order}")(lambda order: site.ledger.add(order))
    pay("A")
    with testing.isolated(gateway), gateway.run():
        pay("A")
        assert len(gateway.actions()) == 1
    pay("A")
    assert site.ledger.entries == ["A", "A"]


@pytest.mark.parametrize(
    ("end", "outcome"),
    [
        (lambda future: future.set_result("paid"), "succeeded"),
        (lambda future: future.set_exception(ValueError()), "failed"),
        (lambda future: future.set_exception(ConnectionResetError()), "unknown"),
        (lambda future: future.cancel(), "unknown"),
    ],
)
@pytest.mark.parametrize("kind", [asyncio.Future, concurrent.futures.Future])
def test_a_call_that_returns_a_future_ends_when_that_does(site, kind, end, outcome):
    gateway = site.gateway()

    async def main():
        future = gateway.tool("pay")(lambda: kind())()
        assert site.records("tool.outcome") == []
        end(future)
        await asyncio.sleep(0)

    asyncio.run(main())
    gateway.close()
    assert [record["outcome"] for record in site.records("tool.outcome")] == [outcome]


def test_names_may_be_members_of_an_enum(site):
    Name = enum.Enum("Name", {"PAY": "pay", "ALICE": "alice"}, type=str)
    gateway = site.gateway()
    with gateway.run(Name.ALICE, Name.ALICE):
        gateway.tool(Name.PAY)(lambda: None)()
        gateway.executor(lambda name, args: None)(Name.PAY, {})
    assert [(a.tool, a.principal) for a in gateway.actions()] == [("pay", "alice")] * 2


def test_a_target_function_is_not_given_secrets(site):
    gateway = site.gateway()
    gateway.tool("login", secret="pin", target=lambda **given: given)(lambda user, pin: 0)("al", 42)
    assert [action.target for action in gateway.actions()] == ['{"user":"al"}']
