"""One way to ask for text, whichever endpoint writes it."""

from dataclasses import dataclass, field

from tests.real_engine.processes import CHAT_MODEL

ENDPOINTS = ("chat_completions", "completions")
PROMPTS = {
    "chat_completions": "Explain in detail why the sea has tides.",
    "completions": "The sea has tides because",
}


def ask(sdk, endpoint, prompt=None, model=CHAT_MODEL, **options):
    prompt, options = prompt or PROMPTS[endpoint], {"model": model, "temperature": 0} | options
    if options.get("stream"):
        options["stream_options"] = {"include_usage": True}
    if endpoint == "completions":
        return sdk.completions.create(prompt=prompt, **options)
    return sdk.chat.completions.create(messages=[{"role": "user", "content": prompt}], **options)


def text_in(choice):
    if hasattr(choice, "text"):
        return choice.text
    return (choice.delta if hasattr(choice, "delta") else choice.message).content or ""


def counts(usage):
    return usage.prompt_tokens, usage.completion_tokens, usage.total_tokens


@dataclass
class Transcript:
    """What a client has seen of a stream. It is still there if the stream raises."""

    pieces: list = field(default_factory=list)
    ids: set = field(default_factory=set)
    finish_reasons: list = field(default_factory=list)
    roles: int = 0
    usage: tuple | None = None

    @property
    def text(self):
        return "".join(self.pieces)

    def read(self, stream, after=None, then=None):
        """Calls `then` once, when `after` pieces of text have come."""
        with stream:
            for chunk in stream:
                self.ids.add(chunk.id)
                if chunk.usage:
                    self.usage = counts(chunk.usage)
                for choice in chunk.choices:
                    self._note(choice)
                if then and len(self.pieces) >= after:
                    then()
                    then = None
        return self

    def _note(self, choice):
        if text := text_in(choice):
            self.pieces.append(text)
        if choice.finish_reason:
            self.finish_reasons.append(choice.finish_reason)
        self.roles += bool(hasattr(choice, "delta") and choice.delta.role)


def streamed(sdk, endpoint, **options):
    return Transcript().read(ask(sdk, endpoint, stream=True, **options))
