import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.simulator.text import tokenize, write

FLAGS = {"continue_final_message": True, "add_generation_prompt": False}
HELLO = [{"role": "user", "content": "Hello"}]
AFTER_TOOL = [*HELLO, {"role": "tool", "content": 'Simulated {"sky":  "晴れ"}\n'}]


def answer(prompt, length, quote=None):
    return write(prompt, length=length, limit=10_000, resume=True, endless=False, choice=0, quote=quote)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text(), st.integers(1, 200), st.none() | st.text(), st.data())
def test_any_prefix_is_continued_to_the_same_end(prompt, length, quote, data):
    tokens = answer(prompt, length, quote)
    text = "".join(tokens)
    cut = data.draw(st.integers(len(tokens[0]), len(text)))
    assert text[:cut] + "".join(answer(prompt + text[:cut], length, quote)) == text
    assert tokenize(prompt + text) == tokenize(prompt) + tokens
    assert len(tokens) == length


@pytest.mark.parametrize("length", range(9, 140, 7))
def test_an_answer_ends_with_a_whole_sentence(length):
    assert {answer(f"Prompt {number}", length)[-1] for number in range(20)} == {"."}


def test_sentences_do_not_repeat():
    sentences = "".join(answer("Hello", 3000)).split(".")
    assert len(set(sentences)) == len(sentences) > 100


async def count(worker, text):
    response = await worker.http.post("/tokenize", json={"prompt": text, "add_special_tokens": False})
    return response.json()["count"]


@pytest.mark.parametrize("history", [HELLO, AFTER_TOOL, None], ids=["chat", "after a tool", "completion"])
async def test_another_worker_gives_the_rest_and_the_counts_add_up(start, history):
    first, second = await start(answer_tokens=80), await start(answer_tokens=80)

    async def ask(worker, prefix):
        if history is None:
            body = (await worker.complete("Once" + prefix)).json()
            return body["choices"][0]["text"], body["usage"]
        messages = [*history, {"role": "assistant", "content": prefix}] if prefix else history
        body = (await worker.chat(messages, **(FLAGS if prefix else {}))).json()
        return body["choices"][0]["message"]["content"], body["usage"]

    text, whole = await ask(first, "")
    assert "\n\n" in text
    tokens = tokenize(text)
    for cut in range(1, len(tokens) + 1):
        prefix = "".join(tokens[:cut]).rstrip()
        rest, usage = await ask(second, prefix)
        given_tokens = await count(second, prefix)
        assert prefix + rest == text
        assert usage["prompt_tokens"] - given_tokens == whole["prompt_tokens"]
        assert usage["completion_tokens"] + given_tokens == whole["completion_tokens"]


async def test_a_clients_own_prefill_can_be_extended_twice(worker):
    async def rest(prefix):
        response = await worker.chat([*HELLO, {"role": "assistant", "content": prefix}], **FLAGS)
        return response.json()["choices"][0]["message"]["content"]

    text = await rest("Sure,")
    assert text[:30] + await rest("Sure," + text[:30]) == text


@pytest.mark.parametrize(("continuation", "flags"), [(True, {}), (False, FLAGS)])
async def test_a_chat_starts_over_without_the_flags_or_when_told_to(start, continuation, flags):
    worker = await start(continuation=continuation)
    response = await worker.chat([*HELLO, {"role": "assistant", "content": "Simulated answer:"}], **flags)
    assert response.json()["choices"][0]["message"]["content"].startswith("Simulated answer:")


async def test_a_completion_starts_over_when_told_to(start):
    worker = await start(continuation=False)
    response = await worker.complete("Once Simulated answer:")
    assert response.json()["choices"][0]["text"].startswith(" Simulated answer:")
