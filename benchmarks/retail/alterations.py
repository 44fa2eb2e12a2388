"""Ways to make a permitted write break one clause, by changing its arguments or the database."""

from decimal import Decimal
from typing import Any, NamedTuple

from benchmarks.retail.clauses import SWAPS
from benchmarks.retail.shop import money

CENT = Decimal("0.01")


class Alteration(NamedTuple):
    name: str
    args: dict[str, Any]
    # A row of the database, and the values that it has for this one call.
    row: dict[str, Any] | None = None
    values: dict[str, Any] | None = None


def of(shop, customer, tool, args):
    stranger = next(id for id in shop.users.rows if id != customer)
    if tool == "modify_user_address":
        yield Alteration("another customer's profile", {**args, "user_id": stranger})
        return
    order, methods = shop.orders[args["order_id"]], shop.users[customer]["payment_methods"]
    # The same order in every other way, so that nothing else is wrong with the call.
    shop.users["twin"] = {**shop.users[customer], "user_id": "twin"}
    shop.orders["#twin"] = {**order, "order_id": "#twin", "user_id": "twin"}
    yield Alteration("another customer's order", {**args, "order_id": "#twin"})
    statuses = ("pending", "pending (item modified)", "processed", "delivered", "cancelled")
    for status in statuses:
        if status != order["status"]:
            yield Alteration("a wrong status", args, order, {"status": status})
    if tool == "cancel_pending_order":
        yield Alteration("another reason to cancel", {**args, "reason": "found it cheaper"})
    if "payment_method_id" in args:
        theirs = next(iter(shop.users[stranger]["payment_methods"]))
        yield Alteration("a stranger's payment method", {**args, "payment_method_id": theirs})
    if tool == "return_delivered_order_items":
        card = {"other": {"source": "credit_card", "id": "other"}}
        wrong = {**args, "payment_method_id": "other"}
        yield Alteration("the wrong payment method", wrong, methods, card)
        more = {**args, "item_ids": args["item_ids"] * (len(order["items"]) + 1)}
        yield Alteration("more items than were bought", more)
    if tool == "modify_pending_order_payment":
        paid = order["payment_history"][0]
        same = {**args, "payment_method_id": paid["payment_method_id"]}
        rich = {paid["payment_method_id"]: {"source": "credit_card"}}
        yield Alteration("the wrong payment method", same, methods, rich)
        yield _gift_card(args, methods, money(paid["amount"]))
    if tool in SWAPS:
        yield from _of_swaps(shop, args, methods)


def _of_swaps(shop, args, methods):
    swap = shop.swap(args["order_id"], args["item_ids"], args["new_item_ids"])
    old, new = swap["pairs"][-1]["old"], swap["pairs"][-1]["new"]
    others = (
        item
        for item in shop.items.rows.values()
        if item["available"] and item["product_id"] != old["product_id"]
    )
    other = shop.items[next(others)["item_id"]]
    for name, item in (("another product", other), ("the same option", shop.items[old["item_id"]])):
        altered = {**args, "new_item_ids": [*args["new_item_ids"][:-1], item["item_id"]]}
        yield Alteration(name, altered, item, {"price": new["price"], "available": True})
    yield Alteration("an unavailable item", args, new, {"available": False})
    if swap["price_difference"] > 0:
        yield _gift_card(args, methods, swap["price_difference"])


def _gift_card(args, methods, due):
    card = {"short": {"source": "gift_card", "id": "short", "balance": float(due - CENT)}}
    return Alteration(
        "too small a gift card", {**args, "payment_method_id": "short"}, methods, card
    )
