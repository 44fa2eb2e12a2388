"""Fetching a tool's credential."""

import functools
import getpass
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from wal_gateway import platforms
from wal_gateway.authority.messages import Credential
from wal_gateway.errors import NOT_SET_UP, Denied
from wal_gateway.io_mode import IOMode, run_in_new_loop
from wal_gateway.policy.model import CredentialSpec
from wal_gateway.store import Prerequisite

Provider = Callable[..., Any]

_VAULT_TIMEOUT_SECONDS = 10


@functools.cache
def os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid:{platforms.user_id()}"


class _Unusable(Exception):
    """Its message is ours, and so is safe to show."""


class CredentialFetcher:
    """The secrets of one request. Nothing is kept beyond it, so a rotated one is used at once."""

    def __init__(self, providers: Mapping[str, Provider]) -> None:
        self._providers = providers
        self._fetched: dict[CredentialSpec, Credential | Denied] = {}

    def get(self, spec: CredentialSpec | None) -> Credential | Prerequisite | Denied:
        """Quick enough to call under the log's lock."""
        if spec is None:
            return Credential(os_user())
        if spec.source in ("provider", "vault"):
            return self._fetched.get(spec) or Prerequisite(functools.partial(self.fetch, spec))
        try:
            return _credential(spec, _read_local(spec))
        except _Unusable as error:
            return _unavailable(spec, error)

    async def fetch(self, spec: CredentialSpec, io_mode: IOMode) -> None:
        try:
            if spec.source == "vault":
                secret = await io_mode.offload(lambda: _read_vault(spec.location))
            else:
                secret = await self._ask_provider(spec, io_mode)
            self._fetched[spec] = _credential(spec, secret)
        except Exception as error:
            self._fetched[spec] = _unavailable(spec, error)

    async def _ask_provider(self, spec: CredentialSpec, io_mode: IOMode) -> Any:
        provider = self._providers.get(spec.location)
        if provider is None:
            raise _Unusable(f"no provider {spec.location!r} was given to Gateway(providers=)")
        try:
            inspect.signature(provider).bind()
            wanted: tuple[Credential, ...] = ()
        except TypeError:
            wanted = (Credential(spec.identity, spec.scope),)
        secret = await io_mode.offload(lambda: provider(*wanted))
        if inspect.iscoroutine(secret):
            return run_in_new_loop(secret) if io_mode.blocking else await secret
        return secret


def _credential(spec: CredentialSpec, secret: Any) -> Credential:
    if spec.source is not None and not (isinstance(secret, str) and secret):
        raise _Unusable(f"the {spec.source} secret {spec.location} is empty or is not text")
    return Credential(spec.identity, spec.scope, secret)


def _read_local(spec: CredentialSpec) -> str | None:
    if spec.source == "env":
        if spec.location not in os.environ:
            raise _Unusable(f"the environment variable {spec.location} is not set")
        return os.environ[spec.location]
    if spec.source == "file":
        path = Path(spec.location)
        try:
            if not path.is_file():  # reading a pipe would hold the log's lock for good
                raise _Unusable(f"there is no file {path}")
            return path.read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeDecodeError) as error:
            raise _Unusable(f"{path} cannot be read as text ({type(error).__name__})") from None
    return None


def _read_vault(location: str) -> Any:
    """Read `mount/path#field` from a key-value engine of Vault or OpenBao."""
    try:
        import hvac
        import requests
    except ImportError:
        raise _Unusable("Vault secrets need the `vault` extra of wal-gateway") from None
    if not (address := _vault_setting("ADDR")):
        raise _Unusable("neither VAULT_ADDR nor BAO_ADDR is set")
    path, _, field = location.rpartition("#")
    client = hvac.Client(
        url=address,
        token=_vault_setting("TOKEN"),
        namespace=_vault_setting("NAMESPACE"),
        verify=_vault_setting("CACERT"),
        timeout=_VAULT_TIMEOUT_SECONDS,
    )
    try:
        fields = _vault_fields(client, path)
    except hvac.exceptions.Forbidden:
        raise _Unusable(
            f"Vault refuses to read {path}: the token is missing, has expired or lacks the right, "
            "or there is no such mount"
        ) from None
    except hvac.exceptions.InvalidPath:
        raise _Unusable(f"Vault has no secret {path}") from None
    except hvac.exceptions.VaultDown:
        raise _Unusable("Vault is sealed, or down for maintenance") from None
    except requests.exceptions.SSLError:
        raise _Unusable("TLS with Vault failed; VAULT_CACERT names the CA to trust") from None
    except (requests.ConnectionError, requests.Timeout):
        raise _Unusable("Vault does not answer at VAULT_ADDR or BAO_ADDR") from None
    finally:
        client.adapter.close()
    if field not in fields:
        raise _Unusable(f"the Vault secret {path} has no field {field!r}")
    return fields[field]


def _vault_setting(name: str) -> str | None:
    return os.environ.get(f"VAULT_{name}") or os.environ.get(f"BAO_{name}") or None


def _vault_fields(client: Any, path: str) -> Any:
    # As `vault kv get` does: only the server knows where the mount's name ends, and its version.
    mount = client.adapter.get(f"/v1/sys/internal/ui/mounts/{quote(path)}")["data"]
    if mount["type"] != "kv":
        raise _Unusable(f"{mount['path']} is not a key-value engine of Vault")
    engines, name = client.secrets.kv, path.removeprefix(mount["path"])
    if (mount["options"] or {}).get("version") != "2":
        return engines.v1.read_secret(name, mount_point=mount["path"].rstrip("/"))["data"]
    reply = engines.v2.read_secret_version(
        name, mount_point=mount["path"].rstrip("/"), raise_on_deleted_version=True
    )
    return reply["data"]["data"]


def _unavailable(spec: CredentialSpec, error: Exception) -> Denied:
    # Someone else's exception may quote the secret, so only its type is shown.
    ours = isinstance(error, _Unusable)
    cause = error if ours else f"the {spec.source} {spec.location} raised {type(error).__name__}"
    denied = Denied(
        f"The tool did not run, as its credential {spec.id!r} is unavailable: {cause}. "
        "An operator must put that right.",
        rule=spec.id,
    ).telling_model(NOT_SET_UP)
    denied.__cause__ = None if ours else error
    return denied
