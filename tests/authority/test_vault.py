"""Credentials from a real Vault server, in development mode, on a loopback port and over TLS."""

import asyncio
import contextlib
import shutil
import socket
import subprocess
import uuid

import pytest
from support import wait_for

from wal_gateway import Denied, current_call

hvac = pytest.importorskip("hvac")
pytestmark = pytest.mark.needs("vault")

SECRET = "made-up-secret-7f3a"
SETTINGS = [f"{a}_{b}" for a in ("VAULT", "BAO") for b in ("ADDR", "TOKEN", "NAMESPACE", "CACERT")]


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vault")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = f"-dev-tls -dev-tls-cert-dir=. -dev-root-token-id=root -dev-listen-address={address}"
    output = folder / "output"
    with output.open("w") as stream:
        server = subprocess.Popen(
            [shutil.which("vault"), "server", *options.split(), "-dev-no-store-token"],
            cwd=folder,
            # A library in Vault would otherwise start a D-Bus daemon, and leave it running.
            env={"HOME": str(folder), "DBUS_SESSION_BUS_ADDRESS": "disabled:"},
            stdout=stream,
            stderr=stream,
        )
    try:
        wait_for(lambda: "Root Token" in output.read_text() or server.poll() is not None, 60)
        assert server.poll() is None, output.read_text()
        client = hvac.Client(f"https://{address}", "root", verify=str(folder / "vault-ca.pem"))
        client.ca = str(folder / "vault-ca.pem")
        client.unseal_key = output.read_text().partition("Unseal Key: ")[2].split()[0]
        client.sys.create_or_update_policy(
            "agent",
            """
            path "secret/data/agent/*" { capabilities = ["read"] }
            path "team/*" { capabilities = ["read"] }
            """,
        )
        with contextlib.closing(client.adapter):
            yield client
    finally:
        server.kill()
        server.wait()


@pytest.fixture(autouse=True)
def token(admin, monkeypatch, tmp_path):
    """One that may read only the agent's own secrets."""
    token = admin.auth.token.create(policies=["agent"])["auth"]["client_token"]
    for name in SETTINGS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))  # hvac looks for ~/.vault-token
    monkeypatch.setenv("VAULT_ADDR", admin.url)
    monkeypatch.setenv("VAULT_CACERT", admin.ca)
    monkeypatch.setenv("VAULT_TOKEN", token)
    return token


@pytest.fixture
def name(admin):
    name = f"agent/{uuid.uuid4().hex}"
    admin.secrets.kv.v2.create_or_update_secret(name, {"token": SECRET, "pin": 7, "none": ""})
    return name


def gateway_for(site, location):
    site.policy(f"""
        rules: [{{id: all, allow: pay}}]
        credentials: [{{id: bank, tools: pay, identity: svc, secret: {{vault: "{location}"}}}}]
    """)
    return site.gateway()


def payer(site, location):
    @gateway_for(site, location).tool("pay")
    def pay():
        site.ledger.add(current_call().credential.secret)

    return pay


def refusal(site, pay):
    with pytest.raises(Denied) as caught:
        pay()
    assert caught.value.rule == "bank" and SECRET not in str(caught.value)
    assert site.ledger.entries == site.records("tool.started") == []
    return str(caught.value)


def test_a_tool_gets_the_newest_secret_and_the_log_gets_none(site, admin, name, token):
    pay = payer(site, f"secret/{name}#token")
    pay()
    admin.secrets.kv.v2.create_or_update_secret(name, {"token": "rotated"})
    pay()
    assert site.ledger.entries == [SECRET, "rotated"]
    records = site.records()
    assert [r["credential"] for r in records if r["kind"] == "credential.resolved"] == ["svc"] * 2
    with site.store() as store, store.read() as view:
        kept = repr([records, [view.payload(record["seq"]) for record in records]])
    assert SECRET not in kept and token not in kept


def test_an_async_tool_gets_it_too(site, name):
    @gateway_for(site, f"secret/{name}#token").tool("pay")
    async def pay():
        return current_call().credential.secret == SECRET

    assert asyncio.run(pay())


@pytest.mark.parametrize("version", ["1", "2"])
def test_either_engine_works_under_a_mount_with_a_slash(site, admin, version):
    mount, name = f"team/kv{version}", "bank keys/é?"
    admin.sys.enable_secrets_engine("kv", mount, options={"version": version})
    write = getattr(admin.secrets.kv, f"v{version}").create_or_update_secret

    def is_written():
        with contextlib.suppress(hvac.exceptions.InvalidRequest):  # while the engine sets itself up
            return write(name, {"token": SECRET}, mount_point=mount) is not None

    wait_for(is_written)
    payer(site, f"{mount}/{name}#token")()
    assert site.ledger.entries == [SECRET]


def test_openbaos_variables_are_read(site, admin, name, token, monkeypatch):
    for setting, value in (("ADDR", admin.url), ("TOKEN", token), ("CACERT", admin.ca)):
        monkeypatch.delenv(f"VAULT_{setting}")
        monkeypatch.setenv(f"BAO_{setting}", value)
    payer(site, f"secret/{name}#token")()
    assert site.ledger.entries == [SECRET]


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("secret/{}#tokn", "has no field 'tokn'"),
        ("secret/{}#pin", "is empty or is not text"),
        ("secret/{}#none", "is empty or is not text"),
        ("secret/agent/absent#token", "has no secret secret/agent/absent"),
        ("secret/other/key#token", "lacks the right"),
        ("secrte/{}#token", "no such mount"),
        ("cubbyhole/a#token", "is not a key-value engine"),
    ],
)
def test_a_wrong_location_stops_the_call_and_is_named(site, name, location, cause):
    assert cause in refusal(site, payer(site, location.format(name)))


@pytest.mark.parametrize(
    ("unset", "cause"),
    [("ADDR", "VAULT_ADDR"), ("TOKEN", "token is missing"), ("CACERT", "VAULT_CACERT")],
)
def test_a_missing_setting_is_named(site, name, monkeypatch, unset, cause):
    monkeypatch.delenv(f"VAULT_{unset}")
    assert cause in refusal(site, payer(site, f"secret/{name}#token"))


def test_a_revoked_token_stops_the_call(site, admin, name, token):
    admin.auth.token.revoke(token)
    assert "has expired" in refusal(site, payer(site, f"secret/{name}#token"))


def test_a_deleted_version_is_not_used(site, admin, name):
    admin.secrets.kv.v2.delete_latest_version_of_secret(name)
    assert "has no secret" in refusal(site, payer(site, f"secret/{name}#token"))


def test_a_server_that_is_not_there_stops_the_call(site, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("VAULT_ADDR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "does not answer" in refusal(site, payer(site, "secret/a#token"))


def test_calls_stop_while_vault_is_sealed_and_go_on_afterwards(site, admin, name):
    pay = payer(site, f"secret/{name}#token")
    admin.sys.seal()
    try:
        assert "sealed" in refusal(site, pay)
    finally:
        admin.sys.submit_unseal_key(admin.unseal_key)
    pay()
    assert site.ledger.entries == [SECRET]
