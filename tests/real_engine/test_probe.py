"""The continuation probe's verdict does not depend on the worker's cache, or on what else it is serving."""

import contextlib

import pytest

from tests.real_engine.answers import ask
from tests.real_engine.processes import LlamaServer, Tidegate


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "in_a_batch"])
def test_llama_passes_every_time(run, llama, busy):
    other = run(LlamaServer())
    with contextlib.ExitStack() as neighbours:
        if busy:
            for server in (llama, other):
                endless = {"max_tokens": 1000, "extra_body": {"ignore_eos": True}}
                neighbours.enter_context(ask(server.sdk(), "completions", stream=True, **endless))
        for _ in range(2):
            with Tidegate(llama, other) as gateway:
                assert list(gateway.verdicts(4).values()) == [True] * 4


def test_an_embedding_model_is_not_probed_for_ever(run, llama_embedder):
    """llama-server refuses with status 500, which otherwise means "try later"."""
    gateway = run(Tidegate(llama_embedder, run(LlamaServer(embeddings=True, context=256))))
    assert list(gateway.verdicts(4).values()) == [False] * 4
