"""A slice of the campaign in which workers and a webhook's receiver are killed."""

import pytest

from benchmarks.deliveries import campaign


@pytest.mark.extended
def test_every_request_is_announced_and_nothing_happens_twice(site, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    counts, faults = campaign(site, kills=12, seed=1)
    assert faults == [] and counts["requests"] > 0 and counts["effects"] > 0
