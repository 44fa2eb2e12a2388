"""The log service's client, and the JSON that the two exchange."""
