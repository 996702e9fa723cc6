"""Multi-turn chats under one system prompt, and how much of them the workers say they had cached."""

import random
from collections import Counter
from dataclasses import dataclass, field

from tests.real_engine.processes import CHAT_MODEL, LlamaServer, Tidegate, wait_for

SYSTEM = (
    "You are the guide of a small harbour museum. Answer in plain words, and keep to the visitor's subject."
)
SUBJECTS = ("Anchors", "Lighthouses", "Nets", "Sails", "Tides", "Compasses", "Knots", "Whales")
QUESTIONS = (
    "{} are what I came to see. What should I know about them first?",
    "How did sailors think about that two hundred years ago?",
    "What has changed since then, and what has stayed the same?",
    "How would you explain that to a child of six?",
    "Which mistake do most visitors make about it?",
    "What should I read next if I want to learn more?",
)


@dataclass
class Tally:
    prompt_tokens: int = 0
    cached_tokens: int = 0
    requests: Counter = field(default_factory=Counter)  # By worker.

    @property
    def computed_tokens(self):
        return self.prompt_tokens - self.cached_tokens


def converse(routing, *, chats, turns, seed):
    """On two new workers, each with a slot for every chat. Chats take turns, in a new order every round."""
    rng, tally = random.Random(seed), Tally()
    histories = {subject: [{"role": "system", "content": SYSTEM}] for subject in SUBJECTS[:chats]}
    with (
        LlamaServer(slots=chats) as first,
        LlamaServer(slots=chats) as second,
        Tidegate(first, second, routing=routing, continuation="off") as gateway,
    ):
        chat = gateway.sdk().chat.completions
        for question in QUESTIONS[:turns]:
            for subject in rng.sample(list(histories), chats):
                messages = histories[subject]
                messages.append({"role": "user", "content": question.format(subject)})
                reply = chat.create(model=CHAT_MODEL, messages=messages, temperature=0, max_tokens=8)
                messages.append({"role": "assistant", "content": reply.choices[0].message.content})
                tally.prompt_tokens += reply.usage.prompt_tokens
                tally.cached_tokens += reply.usage.prompt_tokens_details.cached_tokens
        wait_for(lambda: len(gateway.log("request")) == chats * turns, "the request log")
        tally.requests.update(line["worker"] for line in gateway.log("request"))
    return tally
