"""The support agent of examples/, with three workers and nobody watching."""

import ast
import importlib.util
import os
import re
import signal
import subprocess
import sys
import time

import httpx
import pytest
from console.conftest import browser, page  # noqa: F401
from mailboxes import Mailboxes
from receivers import free_port
from support import ROOT, cli, cli_json, wait_for

from docs import pages

EXAMPLE = ROOT / "examples/support_agent"
ON_CALL = "oncall@shop.test"
# Like a server that loads its libraries and then forks, except that no dead worker is replaced.
WORKERS = """
import os, socket, time
import fastapi, langchain.agents, langgraph.checkpoint.sqlite, scripted_model, stripe, uvicorn
import wal_gateway.integrations.langchain

for _ in range(3):
    listener = socket.create_server(("127.0.0.1", 0))
    if pid := os.fork():
        print(pid, listener.getsockname()[1], flush=True)
        listener.close()
    else:
        uvicorn.Server(uvicorn.Config("app:app", log_level="warning")).run([listener])
        os._exit(0)
while True:
    os.wait()
"""


class Shop:
    def __init__(self, site):
        self.site, self.mail = site, Mailboxes(site)
        self.http = site.cleanup.enter_context(httpx.Client(trust_env=False, timeout=120))
        self.stripe = self._stripe()
        self.victim, self.unfindable = None, set()
        self.errors = site.folder / "errors.txt"
        cli("create", cwd=site.folder)
        workers = self._start("-c", WORKERS)
        self.workers = [[*map(int, workers.stdout.readline().split())] for _ in range(3)]
        listen = f"127.0.0.1:{free_port()}"
        links = [f"--link-url=http://{listen}", f"--link-listen={listen}"]
        links += [f"--link-mail={self.mail.url}"]
        notify = self._start("-m", "wal_gateway", "notify", f"{self.mail.url}&to={ON_CALL}", *links)
        assert notify.stdout.readline().startswith("Notifying"), self.errors.read_text()

    def _stripe(self):
        spec = importlib.util.spec_from_file_location("stand_ins", EXAMPLE / "stand_ins.py")
        spec.loader.exec_module(stand_ins := importlib.util.module_from_spec(spec))
        shop = self

        class Stripe(stand_ins.Stripe):
            def create(self, form):
                made = super().create(form)
                if victim := shop.victim:
                    shop.victim = None
                    os.kill(victim, signal.SIGKILL)
                return made

            def find(self, query):
                if query["charge"] in shop.unfindable:
                    return 403, {"error": {"message": "This key cannot read that refund."}}
                return super().find(query)

            def handle_error(self, *_):
                """Its client has been killed."""

        stripe = Stripe(0)
        self.site.cleanup.enter_context(stripe)
        self.site.cleanup.callback(stripe.shutdown)
        return stripe

    def _start(self, *arguments):
        env = os.environ | {
            "PYTHONPATH": str(EXAMPLE),
            "STRIPE_API_BASE": f"http://127.0.0.1:{self.stripe.server_port}",
        }
        with self.errors.open("a") as errors:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=self.site.folder,
                env=env,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
        self.site.cleanup.enter_context(process)
        self.site.cleanup.callback(os.killpg, process.pid, signal.SIGKILL)
        return process

    def ticket(self, name, message=None, worker=-1):
        url = f"http://127.0.0.1:{self.workers[worker][1]}/tickets/{name}"
        reply = self.http.post(url, json={"message": message}) if message else self.http.get(url)
        assert reply.status_code == 200, self.errors.read_text()
        return reply.json()

    def reply_to(self, name):
        return wait_for(lambda: time.sleep(0.1) or self.ticket(name)["reply"], 120)

    def kill_inside_a_refund(self, name, message):
        self.victim = self.workers[0][0]
        with pytest.raises(httpx.TransportError):
            self.ticket(name, message, worker=0)
        del self.workers[0]
        return self.site.records("tool.intent")[-1]["seq"]


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("private_home")
def test_refunds_are_approved_reconciled_and_escalated_with_no_restart(site, page):  # noqa: F811
    shop = Shop(site)
    small = shop.ticket("small", "Refund 500 cents of ch_0", worker=1)
    assert small == {"waiting": False, "reply": "Refunded as re_1."}

    assert shop.ticket("large", "Refund 25000 cents of ch_1", worker=0)["waiting"]
    page.goto(shop.mail.first("fay@shop.test").link)
    page.get_by_text("25000").wait_for()
    assert (len(shop.stripe.refunds), shop.ticket("large")["waiting"]) == (1, True)
    page.get_by_role("button", name="Approve").click()
    assert shop.reply_to("large") == "Refunded as re_2."

    killed = shop.kill_inside_a_refund("killed", "Refund 700 cents of ch_2")
    assert shop.reply_to("killed") == "Refunded as re_3."
    assert cli_json("show", killed, cwd=site.folder)["disposition"] == "reconciled"

    shop.unfindable.add("ch_3")
    stuck = shop.kill_inside_a_refund("stuck", "Refund 900 cents of ch_3")
    shop.mail.first(ON_CALL, f"Action {stuck} needs an operator")
    assert shop.ticket("stuck")["waiting"]
    # This notice follows a later look at what is stuck, which must not page again.
    shop.ticket("later", "Refund 30000 cents of ch_4")
    wait_for(lambda: len(shop.mail.of(ON_CALL, "needs approval")) == 2, 120)
    cli("resolve", stuck, "--applied", '--result="Refunded by hand."', cwd=site.folder)
    assert shop.reply_to("stuck") == "Refunded by hand."

    assert len(shop.mail.of(ON_CALL, "needs an operator")) == 1
    assert [each["charge"] for each in shop.stripe.refunds] == ["ch_0", "ch_1", "ch_2", "ch_3"]
    assert not [mail for mail in shop.mail.of(ON_CALL) if "/#" in mail.text]
    cli("verify", cwd=site.folder)


def test_the_page_shows_every_line_that_concerns_the_gateway_and_they_are_few():
    source = (EXAMPLE / "app.py").read_text()
    shown = re.search(r"```python\n(.*?)```", pages.page("support-agent.md"), re.DOTALL)[1]
    concerning = []
    for statement in ast.parse(source).body:
        decorators = " ".join(map(ast.unparse, getattr(statement, "decorator_list", ())))
        is_tool_or_hook = re.search(r"gateway\.tool|\.reconcile", decorators)
        text = ast.get_source_segment(source, statement)
        if not is_tool_or_hook and re.search(r"(?i)gateway|guard|policy|wake|action", text):
            concerning += text.splitlines()
    assert concerning == [line for line in shown.splitlines() if line]
    assert len(concerning) <= 15
