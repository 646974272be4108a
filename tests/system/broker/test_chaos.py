"""A short chaos run. `make test-chaos` is the long one."""

from chaos.run import chaos


def test_the_promise_holds_while_everything_is_killed_at_random():
    summary = chaos(leases=40, seed=1)
    assert summary["starts judged by the host"] >= 40
    assert sum(summary["faults"].values()) > 0
