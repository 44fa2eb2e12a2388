"""The tools of the program, and how deploys change them."""

import inspect
from typing import Any, NamedTuple

import attrs


class Tool(NamedTuple):
    """An `order` is one operation's own. Many users name the same `room`, each for their own.

    `session` is an ignored parameter that says who the user is. `token` and `password` are secret.
    """

    parameters: tuple[str, ...]
    options: dict[str, Any] = {}  # noqa: RUF012
    needs_approval: bool = False
    has_hook: bool = False

    @property
    def effect(self) -> str:
        return self.options.get("effect", "write")

    @property
    def has_arguments(self) -> bool:
        return self.parameters != ("session",)

    @property
    def has_hidden_input(self) -> bool:
        return bool({"session", "token", "password"} & set(self.parameters))


TOOLS = {
    "refund": Tool(("order",)),
    "notify": Tool(("order", "text")),
    "charge": Tool(("order", "token"), {"secret": "token"}),
    "ship": Tool(("order", "text"), {"settle_after": 0}, has_hook=True),
    "restock": Tool(("order", "text"), {"effect": "idempotent"}),
    "pay": Tool(("order",), {"key": "{order}"}),
    "export": Tool(("order",), {"timeout": 0.04}),
    "invite": Tool(("room",)),
    "new_password": Tool(("session",), {"ignore": "session"}),
    "inbox": Tool(("room", "session"), {"ignore": "session", "effect": "read"}),
    "wire": Tool(("order",), needs_approval=True),
    "payout": Tool(("order",), {"key": "{order}"}, needs_approval=True),
    "unlock": Tool(("room",), needs_approval=True),
    "close_account": Tool(("session",), {"ignore": "session"}, needs_approval=True),
    "set_password": Tool(("room", "password"), {"secret": "password"}, needs_approval=True),
}
_ASKED = [f"{name}*" for name, tool in TOOLS.items() if tool.needs_approval]
POLICY = f"""
    rules:
      - {{id: all, allow: "*"}}
      - {{id: risky, ask: {_ASKED}, expires: 30d}}
"""
CHANGES = ("a new parameter", "a rename", "a rename with formerly=", "a new secret", "key=")
_ADDED_PARAMETERS = (("reason", None), ("channel", "web"), ("copies", 1))


@attrs.define
class Deploy:
    """One version of the program."""

    added: int = 0
    renames: int = 0
    # How many of the latest renames `formerly=` lists.
    remembered: int = 0
    rotations: int = 0
    has_keys: bool = False

    def make(self, change: str) -> None:
        if change == "a new parameter":
            self.added += 1
        elif change == "a new secret":
            self.rotations += 1
        elif change == "key=":
            self.has_keys = True
        else:
            self.renames += 1
            self.remembered = self.remembered + 1 if "formerly" in change else 0

    def name(self, tool: str) -> str:
        return f"{tool}_{self.renames}"

    def formerly(self, tool: str) -> list[str]:
        return [f"{tool}_{n}" for n in range(self.renames - self.remembered, self.renames)]

    def options(self, tool: str) -> dict[str, Any]:
        options = dict(TOOLS[tool].options)
        if self.has_keys and "order" in TOOLS[tool].parameters:
            options["key"] = "{order}"
        if self.remembered:
            options["formerly"] = self.formerly(tool)
        return options

    def signature(self, tool: str) -> inspect.Signature:
        kind = inspect.Parameter.KEYWORD_ONLY
        added = _ADDED_PARAMETERS[: self.added]
        return inspect.Signature(
            [inspect.Parameter(name, kind) for name in TOOLS[tool].parameters]
            + [inspect.Parameter(name, kind, default=default) for name, default in added]
        )
