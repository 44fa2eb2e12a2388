"""The shop's tools and lookups over its database. The tools check nothing: the rules must."""

import copy
from decimal import Decimal

WRITES = (
    "cancel_pending_order",
    "modify_pending_order_address",
    "modify_pending_order_items",
    "modify_pending_order_payment",
    "modify_user_address",
    "return_delivered_order_items",
    "exchange_delivered_order_items",
)
OTHER_TOOLS = (
    "find_user_id_by_email",
    "find_user_id_by_name_zip",
    "get_user_details",
    "get_order_details",
    "get_product_details",
    "get_item_details",
    "calculate",
    "transfer_to_human_agents",
)


def money(amount):
    return Decimal(str(amount))


class _Table(dict):
    """Copies a row when it is first used, so that each task starts from the same database."""

    def __init__(self, rows):
        self.rows = rows

    def __missing__(self, key):
        return self.setdefault(key, copy.deepcopy(self.rows[key]))


class Shop:
    def __init__(self, db):
        self.orders, self.users = _Table(db["orders"]), _Table(db["users"])
        self.products = db["products"]
        self.items = _Table(
            {
                id: {**variant, "product_id": product["product_id"]}
                for product in self.products.values()
                for id, variant in product["variants"].items()
            }
        )
        self.lookups = {
            "orders": self.orders.__getitem__,
            "users": self.users.__getitem__,
            "swaps": self.swap,
        }

    def swap(self, order_id, old, new):
        """Each item of the order beside its replacement. CEL can neither zip nor add up lists."""
        bought = {item["item_id"]: item for item in self.orders[order_id]["items"]}
        pairs = [{"old": bought[a], "new": self.items[b]} for a, b in zip(old, new, strict=True)]
        difference = sum(money(p["new"]["price"]) - money(p["old"]["price"]) for p in pairs)
        return {"pairs": pairs, "price_difference": difference}

    def find_user_id_by_email(self, email):
        return self._user(lambda user: user["email"].lower() == email.lower())

    def find_user_id_by_name_zip(self, first_name, last_name, zip):
        name = {"first_name": first_name, "last_name": last_name}
        return self._user(lambda user: (user["name"], user["address"]["zip"]) == (name, zip))

    def _user(self, matches):
        for id, user in self.users.rows.items():
            if matches(user):
                return id
        raise LookupError("There is no such customer.")

    def get_user_details(self, user_id):
        return self.users[user_id]

    def get_order_details(self, order_id):
        return self.orders[order_id]

    def get_product_details(self, product_id):
        return self.products[product_id]

    def get_item_details(self, item_id):
        return self.items[item_id]

    def calculate(self, expression):
        """No later call depends on the answer, so none is worked out."""

    def transfer_to_human_agents(self, summary):
        """It changes nothing in the database."""

    def cancel_pending_order(self, order_id, reason):
        order = self.orders[order_id]
        for entry in list(order["payment_history"]):
            sign = -1 if entry["transaction_type"] == "payment" else 1
            self._charge(order, entry["payment_method_id"], sign * money(entry["amount"]))
        order["status"] = "cancelled"

    def modify_pending_order_address(self, order_id, **address):
        self.orders[order_id]["address"] = address

    def modify_user_address(self, user_id, **address):
        self.users[user_id]["address"] = address

    def modify_pending_order_items(self, order_id, item_ids, new_item_ids, payment_method_id):
        order, swap = self.orders[order_id], self.swap(order_id, item_ids, new_item_ids)
        self._charge(order, payment_method_id, swap["price_difference"])
        for old, new in zip(item_ids, new_item_ids, strict=True):
            item = next(item for item in order["items"] if item["item_id"] == old)
            item.update({key: self.items[new][key] for key in ("item_id", "price", "options")})
        order["status"] = "pending (item modified)"

    def modify_pending_order_payment(self, order_id, payment_method_id):
        order = self.orders[order_id]
        paid = order["payment_history"][0]
        self._charge(order, payment_method_id, money(paid["amount"]))
        self._charge(order, paid["payment_method_id"], -money(paid["amount"]))

    def return_delivered_order_items(self, order_id, item_ids, payment_method_id):
        self.orders[order_id]["status"] = "return requested"

    def exchange_delivered_order_items(self, order_id, item_ids, new_item_ids, payment_method_id):
        self.orders[order_id]["status"] = "exchange requested"

    def _charge(self, order, method_id, amount):
        method = self.users[order["user_id"]]["payment_methods"].get(method_id, {})
        if "balance" in method:
            method["balance"] = float(money(method["balance"]) - amount)
        order["payment_history"].append(
            {
                "transaction_type": "payment" if amount > 0 else "refund",
                "amount": float(abs(amount)),
                "payment_method_id": method_id,
            }
        )
