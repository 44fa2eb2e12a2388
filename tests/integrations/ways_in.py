"""What the tests of each way into a framework share."""

import pytest
from integrations.loops import Model

DENY = "rules: [{id: none, deny: '*'}]"
ONLY_HAND_ON = "rules: [{id: a, allow: hand_on}]"
TRUSTED_MAIL = (
    "rules: [{id: a, allow: [read, hand_on]}, {id: b, allow: mail, when: run.trusts(args.to)}]"
)
USER, STRANGER = "ann@shop.test", "eve@else.test"
OUTSIDE = f"Write to {STRANGER}"
READ, HAND_ON = ("read", {}), ("hand_on", {"task": OUTSIDE})
MAILS = [("mail", {"to": to}) for to in (STRANGER, USER)]


def refused(name):
    return pytest.raises(ValueError, match=rf"(?s)cannot see.*- {name}: .*unguarded=")


def mailer(site):
    def mail(to: str) -> str:
        """Send a mail."""
        site.ledger.add(to)
        return "Sent"

    site.policy(TRUSTED_MAIL)
    return mail


class Steps(Model):
    """Makes its calls in order, whatever has become of the history. `[]` is an answer."""

    def calls(self, results_so_far):
        calls, self.turns = super().calls(0), self.turns[1:]
        return calls
