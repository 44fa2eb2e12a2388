"""A console in a process of its own, a visitor without a browser, and an agent to look at."""

import contextlib
import html
import re
import sys

import httpx
import pytest
from services import issue
from sites import die, in_child, kill, status_of
from support import wait_for

from wal_gateway import ApprovalRequired
from wal_gateway.cli import main

RULES = """
tools:
  - {tools: fetch, effect: read, labels: [untrusted]}
rules:
  - {id: everyday, allow: [fetch, send, delegate, broken, crash]}
  - {id: never-wipe, deny: wipe}
  - id: check-first
    ask: transfer
    when: args.amount > 10  # the wording of the day
    approvers: [olga, ann]
    self_approval: false
limits:
  - {id: daily, tools: transfer, sum: args.amount, max: 1000, per: 24h}
"""


class Agent:
    def __init__(self, site, **options):
        site.policy(RULES)
        self.gateway = gateway = site.gateway(**options)
        self.run = gateway.run
        self.fetch = gateway.tool("fetch")(lambda page: f"text of {page}")
        self.send = gateway.tool("send", target="mail/{to}")(lambda to: "sent")
        self.delegate = gateway.tool("delegate", ignore="work")(lambda work: work())
        self.wipe = gateway.tool("wipe")(lambda: None)
        self.broken = gateway.tool("broken")(lambda: 1 / 0)
        self.crash = gateway.tool("crash", key="{order}")(lambda order: die())
        self.transfer = gateway.tool("transfer", secret="pin")(
            lambda amount, note=None, pin=None: site.ledger.add(amount)
        )

    def ask(self, amount=50, principal="bob", **more):
        """Leave a request for approval, and give its id."""
        with self.run(principal=principal), pytest.raises(ApprovalRequired) as asked:
            self.transfer(amount, **more)
        return asked.value.action_id


def leave_a_crash(site):
    def work():
        agent = Agent(site)
        with agent.run("doomed", principal="bob"):
            agent.crash("A-1")

    site.crash(work)
    return site.records("tool.intent")[-1]["seq"]


class Console:
    def __init__(self, site):
        self._site, self._output = site, site.folder / "console.out"
        self._output.touch()
        self._pid = None

    @property
    def output(self):
        return self._output.read_text()

    def start(self):
        """Gives the sign-in link."""

        def serve():
            sys.stdout = sys.stderr = self._output.open("w", buffering=1)
            sys.argv = ["wal-gateway", "console", "--no-browser", "--by", "olga"]
            sys.argv += ["--log", str(self._site.log)]
            sys.argv += ["--keys", str(self._site.keys)] if self._site.keys else []
            with contextlib.suppress(SystemExit):
                main()

        self._pid = in_child(serve)
        self._site.cleanup.callback(self.stop)
        found = wait_for(lambda: re.search(r"(http://[\d.:]+)/\S+\n", self.output), 60)
        self.link, self.url = found[0].strip(), found[1]
        return self.link

    def stop(self):
        if self._pid is not None:
            kill(self._pid)
            status_of(self._pid)
            self._pid = None

    def visitor(self):
        self.start()
        visitor = Visitor(self._site, self.url)
        visitor.get(self.link)
        return visitor


class Visitor(httpx.Client):
    def __init__(self, site, url):
        origin = {"Origin": url.removesuffix("/console")}
        options = {"follow_redirects": True, "trust_env": False, "verify": False, "timeout": 60}
        super().__init__(base_url=url, headers=origin, **options)
        site.cleanup.callback(self.close)

    @classmethod
    def of_service(cls, site, replica, role, name="olga"):
        visitor = cls(site, f"{replica.url}/console")
        visitor.token = issue(site, role, name=name)
        assert visitor.post("/sign-in", data={"token": visitor.token}).status_code == 200
        return visitor

    def read(self, path, status=200, **query):
        return words(self.get(path, params=query or None), status)

    def form_of(self, action_id, verb, **fields):
        page = self.get(f"/actions/{action_id}").text
        version = re.search(r'name="version" value="(.*?)"', page)[1]
        return {"verb": verb, "reason": "checked", "version": version} | fields

    def answer(self, action_id, verb, **fields):
        return self.post(f"/actions/{action_id}", data=self.form_of(action_id, verb, **fields))


def words(response, status=200):
    """A page's text, on one line."""
    assert response.status_code == status, response.text[-1500:]
    inline = re.sub(r"</?(bdi|b|code|a|mark|time)\b[^>]*>", "", response.text)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", inline)).split())
