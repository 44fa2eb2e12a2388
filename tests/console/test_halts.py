"""Halting from the console."""

from console.visiting import Agent, Visitor, words
from sample_tools import held
from services import Replica, issue, require_service

from wal_gateway import Denied


def test_an_operator_halts_and_lifts_and_an_observer_only_learns_of_it(site):
    require_service()
    agent, replica = Agent(site), Replica(site).start()
    olga, watcher = (Visitor.of_service(site, replica, role) for role in ("operator", "observer"))
    assert "alted" not in olga.read("/")
    assert "needs a reason" in words(olga.post("/halts", data={"tool": "send"}), 400)

    placed = olga.post("/halts", data={"tool": "send", "reason": "<i>looping</i>"})
    assert "<i>" not in placed.text
    action_id = held(Denied, agent.send, "ann").action_id
    [halt] = agent.gateway.halts()
    for path in ("/", "/health", f"/actions/{action_id}"):
        assert "Halted: calls to send. olga said: <i>looping</i>" in olga.read(path)
    assert f"Halt {halt.id} denied it" in olga.read(f"/actions/{action_id}")
    assert "Calls are halted" in (seen := watcher.read("/") + watcher.read("/halts/banner"))
    assert "looping" not in seen

    assert watcher.get("/halts").status_code == 403
    assert watcher.post("/halts", data={"lift": halt.id}).status_code == 403
    for role, more in (("observer", {}), ("orchestrator", {"principals": ["*"]})):
        assert replica.post("lift_halt", issue(site, role, **more)).status == 403
    held(Denied, agent.send, "ann")

    assert "Halted" not in words(olga.post("/halts", data={"lift": halt.id}))
    assert agent.send("ann") == "sent"


def test_the_banner_comes_and_goes_on_an_open_page(site, console, page):
    from playwright.sync_api import expect

    agent = Agent(site)
    agent.send("ann")
    page.goto(console.start())
    agent.gateway.halt("looping", by="ann")
    page.get_by_role("link", name="Review or lift").click()
    page.get_by_role("button", name="Lift halt").click()
    expect(page.locator("#halted")).to_have_text("")

    page.get_by_label("Tool").fill("send")
    page.get_by_label("Reason").fill("Again")
    page.get_by_role("button", name="Halt these calls").click()
    expect(page.locator("#halted")).to_contain_text("calls to send")
    held(Denied, agent.send, "bo")
