"""The point of the service: the agent is another OS user."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest
from services import Replica, issue, require_service
from sites import Site, in_child, status_of

from wal_gateway import Denied, Gateway, LogUnavailable, current_call

RULES = """
rules: [{id: mail, allow: mail.send}]
credentials:
  - {id: mail, tools: mail.send, identity: mailer, secret: {file: %s}}
  - {id: bank, tools: bank.pay, identity: payer, secret: {file: %s}}
  - {id: cloud, tools: cloud.*, identity: admin, secret: {env: CLOUD_SECRET}}
"""


@pytest.mark.extended
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_an_agent_reaches_neither_the_store_nor_a_credential_that_it_was_not_granted(monkeypatch):
    require_service()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # so that the log's own modes are what is tested
        site, secrets = Site(folder), [folder / "mail", folder / "bank"]
        for path in secrets:
            path.touch(0o600)
            path.write_text(f"{path.name}-secret")
        site.policy(RULES % tuple(secrets))
        with monkeypatch.context() as patch:
            patch.setenv("CLOUD_SECRET", "cloud-secret")
            replica = Replica(site, "--socket", folder / "socket").start()
        token = issue(site, "agent", principals=["alice"])
        held = [*site.log.iterdir(), *secrets, Path(f"/proc/{replica.pid}/environ")]
        assert {"log.db", "keys.json"} <= {path.name for path in held}

        def call(name):
            with Gateway.connect(replica.url, token) as gateway:
                return gateway.tool(name)(lambda: current_call().credential.secret)()

        def agent():
            call("mail.send")  # imports all that it needs, which may lie in root's home
            nobody = pwd.getpwnam("nobody")
            os.setgroups([])
            os.setgid(nobody.pw_gid)
            os.setuid(nobody.pw_uid)
            assert call("mail.send") == "mail-secret"
            for name in ("bank.pay", "cloud.delete"):
                with pytest.raises(Denied):
                    call(name)
            for path in held:
                with pytest.raises(PermissionError):
                    path.read_bytes()
            for change in (lambda: site.policy(""), lambda: site.log.rename(folder / "gone")):
                with pytest.raises(PermissionError):
                    change()
            with pytest.raises(LogUnavailable):
                Gateway(site.log, site.rules).recover()

        try:
            assert status_of(in_child(agent)) == 0
            identities = {record["credential"] for record in site.records("credential.resolved")}
            assert identities == {"mailer"}
        finally:
            site.close()
