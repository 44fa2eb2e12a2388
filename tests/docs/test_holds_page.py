"""The manual mirrors the table of holds."""

import re

from support import ROOT

from wal_gateway.records import holds

WORDS = {
    "Unknown": "unknown",
    "Rejected": "rejected",
    "Failed": "failed",
    "Unseen success": "unseen",
    "Late success": "late",
    "Equal": "equal",
    "Equal, to a new tool": "renamed",
    "Equal, with the same secrets": "same_secrets",
    "Same values, changed parameters": "changed",
    "Identical": "identical",
    "Reworded": "reworded",
    "Same principal": holds.ANY_RUN,
    "Same principal, or anyone if impersonal": (*holds.ANY_RUN, "anyone"),
    "Anyone if impersonal": ("anyone",),
    "Same caller": holds.SAME_CALLER,
    "Same caller, or same principal if cut off": (*holds.SAME_CALLER, "principal_if_cut_off"),
    "Until settled": "until_settled",
    "Until the request expires": "until_expiry",
    "An hour†": "own_run",
    "An hour": "hour",
}


def test_the_manual_has_each_row_that_holds_in_order():
    page = (ROOT / "docs" / "holds.md").read_text()
    section = page.partition("\n## The table of holds")[2].partition("\n## ")[0]
    written = []
    for line in re.findall(r"^\| (`.+) \|$", section, re.MULTILINE)[1:]:
        name, *middle, error, ways = line.replace("`", "").split(" | ")
        ways = ways.lower().replace(" after a ", "_after_").split(", ")
        written.append((name, *map(WORDS.get, middle), error, tuple(ways)))

    assert written == [
        (row.name, row.earlier, row.arguments, row.scopes, row.lasts, row.error, row.ways_out)
        for row in holds.TABLE
        if row.error
    ]
