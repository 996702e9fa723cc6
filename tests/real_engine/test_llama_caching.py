from tests.real_engine.conversations import converse


def test_prefix_routing_saves_prefill_over_round_robin():
    prefix, round_robin = (
        converse(routing, chats=8, turns=3, seed=1) for routing in ("prefix", "round_robin")
    )

    assert prefix.cached_tokens > round_robin.cached_tokens
    assert prefix.computed_tokens < 0.8 * round_robin.computed_tokens
    assert len(prefix.requests) == 2, "the gain must not come from leaving a worker idle"
