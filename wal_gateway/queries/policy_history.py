"""Registers the policy tools that read a whole log as queries."""

from wal_gateway.policy_tools import diff, history, suggest
from wal_gateway.queries.catalog import query

policy_diff = query(name="policy_diff")(diff.diff)
policy_tools = query(name="policy_tools")(history.tools_in)
policy_suggest = query(name="policy_suggest", reveals=lambda draft: draft.examples)(suggest.suggest)
