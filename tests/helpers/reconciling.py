"""A policy that reconciles `charge` by reading `charges`."""

POLICY = """
    rules: [{id: all, allow: '*'}]
    tools:
      - {tools: charges, effect: read}
      - tools: charge
        key: "{order}"
        reconcile:
          read: charges
          with: {order: args.order}
          applied: result.exists(each, each.amount == args.amount)
"""


def charges_in(ledger, order):
    return [{"amount": amount} for charged, amount in ledger.entries if charged == order]


def reads_of(site):
    """The intents of the read tool, which must each be a read that was decided."""
    found = [each for each in site.records("tool.intent") if each["tool"].endswith("charges")]
    decided = {each["action_id"] for each in site.records("policy.decision")}
    assert all(each["effect"] == "read" and each["seq"] in decided for each in found)
    return found
