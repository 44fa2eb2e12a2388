"""`wal-gateway keys public` and `keys rotate`."""

from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say


def public(common: o.Common) -> None:
    """Print the verifier key, with which anyone can check this log's checkpoints."""
    from wal_gateway.queries.audit import verifier_key

    common.print(common.ask(verifier_key), lambda found: say(found.verifier_key))


def rotate(
    signing: Annotated[bool, o.flag("--signing", "Only the signing key.")] = False,
    payload: Annotated[bool, o.flag("--payload", "Only the payload key.")] = False,
    by: o.By = None,
    *,
    common: o.Common,
) -> None:
    """Start new signing and payload keys. Old payloads and checkpoints stay good."""
    from wal_gateway.audit import checkpoints

    both = not (signing or payload)
    with common.open_store() as store:
        rotated = checkpoints.rotate(store, o.operator(by), payload or both, signing or both)
    if common.json:
        output.print_json(rotated)
        return
    if rotated["sealing_id"]:
        say(f"New payloads are sealed with key {rotated['sealing_id']}.")
    if rotated["verifier_key"]:
        say(f"New checkpoints verify with {rotated['verifier_key']}")
        say(f"Earlier ones verify with    {rotated['retired_verifier_key']}")
    say("Back up the key file again: older copies lack the new keys.")
