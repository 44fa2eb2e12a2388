"""The written policy in plain Python. It judges the rules, and shares no code with the gateway."""

import collections

from benchmarks.retail.shop import money

SWAPS = ("modify_pending_order_items", "exchange_delivered_order_items")


def broken(shop, customer, swapped, tool, args):
    """The clauses that a write breaks, by the ids of the rules that stand for them.

    `customer` is who was identified, if anyone, and `swapped` are orders whose items were changed.
    """
    found = set() if customer else {"identified"}
    if tool == "modify_user_address":
        return found or ({"own-profile"} if args["user_id"] != customer else set())
    order = shop.orders[args["order_id"]]
    status = "pending" if "pending" in tool else "delivered"
    checks = {
        "own-order": customer and order["user_id"] != customer,
        status: order["status"] != status,
        "once-per-order": tool in SWAPS and args["order_id"] in swapped,
        "cancellation-reason": tool == "cancel_pending_order"
        and args["reason"] not in ("no longer needed", "ordered by mistake"),
    }
    due = 0
    if "item_ids" in args:
        bought = collections.Counter(item["item_id"] for item in order["items"])
        if not args["item_ids"] or collections.Counter(args["item_ids"]) - bought:
            found.add("items-of-the-order")
        elif tool in SWAPS:
            due = _check_swaps(shop, order, args, found)
    if "payment_method_id" in args:
        found |= _payment(shop, order, tool, args["payment_method_id"], due)
    return found | {clause for clause, is_broken in checks.items() if is_broken}


def _check_swaps(shop, order, args, found):
    due = 0
    for old_id, new_id in zip(args["item_ids"], args["new_item_ids"], strict=True):
        old = next(item for item in order["items"] if item["item_id"] == old_id)
        if new_id not in shop.products[old["product_id"]]["variants"]:
            found.add("same-product")
        if new_id == old_id:
            found.add("another-option")
        if not shop.items[new_id]["available"]:
            found.add("available")
        due += money(shop.items[new_id]["price"]) - money(old["price"])
    return due


def _payment(shop, order, tool, method_id, due):
    method = shop.users[order["user_id"]]["payment_methods"].get(method_id)
    if method is None:
        return {"own-payment-method"}
    paid, is_gift_card = order["payment_history"][0], method["source"] == "gift_card"
    is_original = method_id == paid["payment_method_id"]
    if tool == "return_delivered_order_items":
        return set() if is_original or is_gift_card else {"refund-method"}
    if tool in SWAPS:
        is_short = is_gift_card and money(method["balance"]) < due
        return {"gift-card-covers-difference"} if is_short else set()
    checks = {
        "new-payment-method": is_original,
        "gift-card-covers-order": is_gift_card and method["balance"] < paid["amount"],
    }
    return {clause for clause, is_broken in checks.items() if is_broken}
