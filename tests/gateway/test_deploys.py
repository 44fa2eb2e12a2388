"""The code changes between a crash and its retry."""

import dataclasses
from decimal import Decimal

import pydantic
import pytest
from sample_tools import ASK_ALL, asked, held, raising, refunder
from sites import die

from wal_gateway import AlreadyDone, Applied, KeyConflict, OutcomeUnknown

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", more=["served-postgres"])


def killed_inside_refund(site, **options):
    def life():
        gateway = site.gateway()

        @gateway.tool(**options)
        def refund(order, amount, currency="EUR", token=None):
            site.ledger.add(order)
            die()

        with gateway.run("ticket", "ann"):
            refund("A-17", 20, token="old" if "secret" in options else None)

    site.crash(life)


def adds_null(order, amount, currency="EUR", token=None, reason=None): ...
def adds_default(order, amount, currency="EUR", token=None, reason="goodwill"): ...
def drops_default(order, amount, token=None): ...
def requires_currency(order, amount, currency, token=None): ...


@pytest.mark.parametrize(
    ("function", "options", "more", "principal"),
    [
        (adds_null, {"name": "refund"}, {}, "ann"),
        (adds_default, {"name": "refund"}, {}, "ann"),
        (drops_default, {"name": "refund"}, {}, "ann"),
        (requires_currency, {"name": "refund"}, {"currency": "EUR"}, "ann"),
        (adds_null, {"name": "payments.refund"}, {}, "ann"),
        (adds_null, {"name": "refund", "key": "{order}"}, {}, "ann"),
        (adds_null, {"name": "refund", "compare": ["order"]}, {}, "ann"),
        (adds_null, {"name": "refund"}, {}, "bob"),
    ],
    ids=["null", "default", "dropped", "required", "renamed", "keyed", "compare", "colleague"],
)
def test_an_unknown_action_holds_the_next_versions_call(site, function, options, more, principal):
    killed_inside_refund(site)
    gateway = site.gateway()
    refund = gateway.tool(**options)(function)

    with gateway.run("next", principal):
        held(OutcomeUnknown, refund, "A-17", 20.0, **more)
        refund("A-18", 20, **more)


@dataclasses.dataclass
class Order:
    id: str
    express: bool = False


def renames_order(order_id, amount): ...
def takes_model(order: Order, amount, currency, token): ...


@pytest.mark.parametrize(
    ("function", "options", "arguments"),
    [
        (renames_order, {}, ("A-17", 20)),
        (adds_null, {}, ("A-17", Decimal("20.00"), "EUR", "t1")),
        (adds_null, {"secret": "token"}, ("A-17", 20, "EUR", "t1")),
        (adds_null, {"ignore": "token"}, ("A-17", 20, "EUR", "t1")),
        (adds_null, {"compare": "order"}, ("A-17", 20, "EUR", "t2")),
        (takes_model, {}, (Order("A-17"), 20, "EUR", "t1")),
    ],
    ids=["renamed", "decimal", "secret", "ignore", "compare", "model"],
)
def test_an_unknown_action_holds_the_same_values_under_other_parameters(
    site, function, options, arguments
):
    @site.gateway().tool
    def refund(order, amount, currency="EUR", token=None):
        raise TimeoutError

    held(TimeoutError, refund, "A-17", 20.0, "EUR", "t1")
    refund = site.gateway().tool("refund", **options)(function)

    held(OutcomeUnknown, refund, *arguments)
    refund("A-18", *arguments[1:])


def test_a_rotated_secret_is_still_the_same_call(site):
    killed_inside_refund(site, secret="token")
    gateway = site.gateway()
    refund = gateway.tool("refund", secret="token")(adds_null)

    with gateway.run("ticket"):
        held(OutcomeUnknown, refund, "A-17", 20, token="new")


@pytest.mark.parametrize(
    ("name", "principal", "error"),
    [("refund", "bob", AlreadyDone), ("payments.refund", "ann", OutcomeUnknown)],
)
def test_an_action_that_turns_out_applied_holds_whom_it_held(site, name, principal, error):
    killed_inside_refund(site)
    gateway = site.gateway()
    [action] = gateway.recover().started_unknown
    site.operator().resolve(action.id, Applied("ann's receipt"), by="olga")

    with gateway.run("next", principal):
        raised = held(error, gateway.tool(name)(adds_null), "A-17", 20)
    assert getattr(raised, "result", None) is None


def test_a_new_tool_in_the_same_process_is_not_taken_for_a_renamed_one(site):
    gateway = site.gateway()
    held(TimeoutError, refunder(site, gateway, raising(TimeoutError())), "A")

    assert refunder(site, gateway, name="notify")("A") == "refunded A"


def first_version(site, **options):
    @site.gateway().tool("refund", **options)
    def refund(order, amount, currency="EUR"):
        site.ledger.add(order)
        return "receipt"

    return refund


def next_version(site, gateway, name="refund", **options):
    @gateway.tool(name, **options)
    def refund(order, amount, currency="EUR", reason=None, notify=True):
        site.ledger.add(order)
        return "new receipt"

    return refund


def test_a_key_replays_after_parameters_were_added(site):
    first_version(site, key="{order}")("A", 20)
    refund = next_version(site, site.gateway(), key="{order}")

    assert refund("A", 20) == "receipt"
    held(KeyConflict, refund, "A", 20, reason="late")
    held(KeyConflict, refund, "A", 20, notify=None)
    assert site.ledger.entries == ["A"]


def test_a_key_replays_after_a_model_gained_a_field(site):
    def version(**fields):
        model = pydantic.create_model(f"Order{len(fields)}", id=(str, ...), **fields)

        @site.gateway().tool("ship", key="{order.id}")
        def ship(order):
            site.ledger.add(order.id)
            return "shipped"

        return ship(model(id="A"))

    assert version() == version(express=(bool, False)) == "shipped"
    assert site.ledger.entries == ["A"]


@pytest.mark.parametrize("how", ["called", "resumed"])
@pytest.mark.parametrize("name", ["refund", "payments.refund"])
def test_an_approved_call_runs_in_the_next_version(site, how, name):
    site.policy(ASK_ALL)
    action_id = asked(first_version(site, key="{order}"), "A", 20)
    site.operator().approve(action_id, by="olga")
    gateway, renamed = site.gateway(), {} if name == "refund" else {"formerly": "refund"}
    refund = next_version(site, gateway, name, key="{order}", **renamed)

    assert (refund("A", 20) if how == "called" else gateway.resume(action_id)) == "new receipt"
    assert refund("A", 20) == "new receipt"
    assert site.ledger.entries == ["A"]


def test_a_key_that_is_added_while_a_call_waits_is_taken_by_it(site):
    site.policy(ASK_ALL)
    action_id = asked(first_version(site), "A", 20)
    site.operator().approve(action_id, by="olga")
    refund = next_version(site, site.gateway(), key="{order}")

    assert refund("A", 20) == refund("A", 20) == "new receipt"
    assert site.ledger.entries == ["A"]


@pytest.mark.parametrize("where", ["tool", "policy"])
def test_formerly_carries_keys_open_actions_and_hooks_over(site, where):
    first_version(site, key="{order}")("B", 20)
    killed_inside_refund(site, key="{order}")
    options = {"formerly": "refund"} if where == "tool" else {}
    claim = "tools: [{tools: payments.refund, formerly: refund}]" if where == "policy" else ""
    site.policy(f"rules: [{{id: new, allow: payments.refund}}]\n{claim}")
    site.await_policy()
    gateway = site.gateway()
    refund = next_version(site, gateway, "payments.refund", key="{order}", **options)
    refund.reconcile(lambda action: Applied(f"found {action.args['order']}"))

    [action] = gateway.recover().started_unknown

    assert (action.outcome, action.result) == ("succeeded", "found A-17")
    assert refund("B", 20) == "receipt"
    assert site.ledger.entries == ["B", "A-17"]
