"""What a new process loads on its way to a first guarded call."""

import subprocess
import sys

POLICY = "version: 1\nrules:\n  - {id: small, allow: refund, when: args.amount <= 100}\n"
PROGRAM = """
import sys
import wal_gateway

with wal_gateway.Gateway("wal", policies="policy.yaml") as gateway:
    @gateway.tool
    def refund(amount: int) -> int:
        return amount

    with gateway.run():
        assert refund(amount=20) == 20
print(*sys.modules)
"""
LIBRARIES = """
    aiofiles asyncio cattrs difflib filelock fsspec importlib.metadata psycopg pydantic rich ssl
    tempfile tenacity typer urllib3 wcmatch
"""
OURS = """
    audit authority.definition_messages authority.delivery_messages
    cli client.connection console integrations observe.journal_writer observe.record_to_event
    gateway.recovery observe.metrics
    policy.matchers policy_tools proxy queries retention service store.postgres
"""


def test_a_first_call_imports_nothing_heavy_that_it_does_not_need(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    for _ in ("makes the log", "finds it"):
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    loaded = set(done.stdout.split())
    assert {"cel_expr_python", "wal_gateway.store.sqlite"} <= loaded
    assert not loaded & {*LIBRARIES.split(), *(f"wal_gateway.{name}" for name in OURS.split())}
