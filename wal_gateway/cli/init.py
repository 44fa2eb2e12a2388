"""`wal-gateway init`."""

import importlib.resources
from pathlib import Path
from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output, secret_urls
from wal_gateway.cli.output import say
from wal_gateway.errors import GatewayError


def init(
    folder: Annotated[Path, o.argument("FOLDER", "Where to write them. [default: here]")] = Path(),
    log: o.Log = None,
    policies: o.Policies = None,
    json: o.AsJson = False,
) -> None:
    """Write a starter policy and an example agent. No file is overwritten."""
    if log and secret_urls.secret_part(log):
        raise GatewayError(
            "The URL of --log may hold a password, which the example's source would then show. "
            "Nothing was written. Leave the password out, and give it in PGPASSWORD."
        )
    rules = o.policies_path(policies)
    is_one_file = rules.suffix.lower() in (".yaml", ".yml")
    starters = importlib.resources.files("wal_gateway.cli") / "starter"
    agent = (starters / "example_agent.py.txt").read_text("utf-8")
    policy = (starters / "policy.yaml").read_text("utf-8")
    places = f"{output.as_text(log or 'wal')}, policies={output.as_text(str(rules))}"
    files = {
        folder / (rules if is_one_file else rules / "policy.yaml"): policy,
        folder / "example_agent.py": agent.replace('"wal", policies="policies"', places),
    }
    if taken := [path for path in files if path.exists()]:
        raise GatewayError(
            f"{taken[0]} exists, so nothing was written. Move it, or name another folder: "
            "`wal-gateway init FOLDER`."
        )
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    if json:
        output.print_json({"written": [str(path) for path in files]})
        return
    for path in files:
        say(f"Wrote {path}")
    place = "" if folder == Path() else f" in {folder}"
    say(f"Next{place}: run `python example_agent.py`, and then `wal-gateway log`.")
