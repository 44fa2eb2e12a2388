"""Each task on a fresh database and a log of its own, with every verdict checked."""

import contextlib
import copy
import re
from collections import Counter
from pathlib import Path
from unittest import mock

import attrs

from benchmarks.retail import alterations, clauses
from benchmarks.retail.shop import OTHER_TOOLS, WRITES, Shop
from wal_gateway import Denied, Gateway
from wal_gateway.policy import load_policy
from wal_gateway.policy_tools.diff import diff
from wal_gateway.store import Store

POLICY = Path(__file__).with_name("policy.yaml")


@attrs.define
class Tally:
    tasks: int = 0
    permitted: int = 0
    ran: int = 0
    # Task, tool, and the clauses that it breaks.
    forbidden: list = attrs.field(factory=list)
    denied_reads: list = attrs.field(factory=list)
    altered: Counter = attrs.field(factory=Counter)
    denied: Counter = attrs.field(factory=Counter)
    decisions: int = 0
    reproduced: int = 0
    faults: list = attrs.field(factory=list)

    def __str__(self):
        lines = [
            f"{self.tasks} tasks. {self.ran} of {self.permitted} permitted writes ran unasked.",
            f"The written policy does not permit {len(self.forbidden)} expected writes:",
            *(f"  task {id}: {tool}: {', '.join(why)}" for id, tool, why in self.forbidden),
            f"{len(self.denied_reads)} expected reads were denied:",
            *(f"  task {id}: {tool} {args}: {rule}" for id, tool, args, rule in self.denied_reads),
            f"{self.denied.total()} of {self.altered.total()} altered writes were denied:",
            *(f"  {self.denied[name]} of {n}: {name}" for name, n in self.altered.items()),
            f"With no lookups, {self.reproduced} of {self.decisions} decisions were reproduced.",
            *(f"FAULT: {fault}" for fault in self.faults),
        ]
        return "\n".join(lines)


def replay(db, tasks, logs, policy=POLICY):
    tally, compiled = Tally(tasks=len(tasks)), load_policy(policy)
    sources = {source.name: source.text for source in compiled.sources}
    for task in tasks:
        shop, log = Shop(db), logs / task["id"]
        with Gateway(log, policy, log / "keys.json", lookups=shop.lookups) as gateway:
            _Task(task, shop, gateway, tally).run()
        with Store(log, log / "keys.json") as store:
            checks = diff(store), diff(store, sources)
        tally.decisions += checks[0].decisions + checks[0].undecided
        tally.reproduced += min(each.decisions - each.changed - each.other_rule for each in checks)
    if tally.reproduced != tally.decisions:
        tally.faults.append("`policy diff` did not reproduce every decision")
    return tally


def identification(db_users, task):
    """The call that finds the customer, from what the task's own text says that they know."""
    text = " ".join(filter(None, task["user_scenario"]["instructions"].values())).lower()
    words = set(re.findall(r"[\w.@]*\w", text))
    for user in db_users.values():
        if user["email"].lower() in words:
            return "find_user_id_by_email", {"email": user["email"]}
    for id, user in db_users.items():
        name, zip = user["name"], user["address"]["zip"]
        if id in words or (zip in words and " ".join(name.values()).lower() in text):
            return "find_user_id_by_name_zip", {**name, "zip": zip}
    raise LookupError(f"Task {task['id']} does not say who its customer is.")


class _Task:
    def __init__(self, task, shop, gateway, tally):
        self.task, self.id, self.shop, self.gateway = task, task["id"], shop, gateway
        self.tally, self.swapped, self.customer = tally, set(), None
        self.tools = {name: self._guarded(name) for name in (*WRITES, *OTHER_TOOLS)}
        self.is_trial = False

    def _guarded(self, name):
        def tool(**args):
            # An altered write that gets through is a fault, and must not spoil the next ones.
            return None if self.is_trial else getattr(self.shop, name)(**args)

        return self.gateway.tool(name)(tool)

    def run(self):
        with self._conversation():
            tool, args = identification(self.shop.users.rows, self.task)
            self.customer = self.tools[tool](**args)
        for action in self.task["evaluation_criteria"]["actions"]:
            step = self._write if action["name"] in WRITES else self._read
            step(action["name"], action["arguments"])

    def _conversation(self, id="conversation"):
        return self.gateway.run(id, principal="agent")

    def _refusal(self, tool, args, run="conversation"):
        """The rule that denied the call, or None if it ran. Any other refusal is raised."""
        with self._conversation(run):
            try:
                self.tools[tool](**args)
            except Denied as denied:
                return denied.rule or "default"
        return None

    def _read(self, tool, args):
        with contextlib.suppress(LookupError):  # some tasks expect a wrong id or address
            if rule := self._refusal(tool, args):
                self.tally.denied_reads.append((self.id, tool, args, rule))

    def _write(self, tool, args):
        tally = self.tally
        if broken := clauses.broken(self.shop, self.customer, self.swapped, tool, args):
            tally.forbidden.append((self.id, tool, sorted(broken)))
            if self._refusal(tool, args) not in broken:
                tally.faults.append(f"task {self.id}: {tool} was not denied for {sorted(broken)}")
            return
        self._unidentified(tool, args)
        for each in alterations.of(self.shop, self.customer, tool, args):
            with mock.patch.dict({} if each.row is None else each.row, each.values or {}):
                self._try(each.name, tool, each.args)
        before = copy.deepcopy(self.shop.orders[args["order_id"]]) if "order_id" in args else {}
        tally.permitted += 1
        if rule := self._refusal(tool, args):
            tally.faults.append(f"task {self.id}: {tool} is permitted, and {rule} denied it")
            return
        tally.ran += 1
        if tool in clauses.SWAPS:
            self.swapped.add(args["order_id"])
            self._second_swap(tool, args, before)

    def _unidentified(self, tool, args):
        self._try("no identification", tool, args, "no attempt")
        with contextlib.suppress(LookupError):
            self._refusal("find_user_id_by_email", {"email": "nobody@shop.test"}, "a failure")
        self._try("a failed identification", tool, args, "a failure")

    def _second_swap(self, tool, args, before):
        """As a second caller would see the order, had it looked before the first one wrote."""
        methods = self.shop.users[self.customer]["payment_methods"]
        with (
            mock.patch.dict(self.shop.orders[args["order_id"]], before),
            mock.patch.dict(methods, other={"source": "credit_card", "id": "other"}),
        ):
            self._try("a second exchange", tool, {**args, "payment_method_id": "other"})

    def _try(self, name, tool, args, run="conversation"):
        customer = self.customer if run == "conversation" else None
        broken = clauses.broken(self.shop, customer, self.swapped, tool, args)
        self.is_trial = True
        rule = self._refusal(tool, args, run)
        self.is_trial = False
        self.tally.altered[name] += 1
        self.tally.denied[name] += rule is not None
        if broken != {rule}:
            self.tally.faults.append(
                f"task {self.id}: {tool} with {name} breaks {sorted(broken)}, and got {rule}"
            )
