"""What the client has received of an answer, across every worker that has written some of it."""

from dataclasses import dataclass, field

from app.protocol.replies import Usage

MAX_TRANSCRIPT_BYTES = 2**20


@dataclass(slots=True)
class Transcript:
    obstacle: str | None  # Why it cannot be continued. While there is one, no text is kept.
    outputs: int = 0  # Events that carried output: the estimate of its tokens.
    blank_outputs: int = 0  # How many of the last ones were only whitespace.
    usage: Usage | None = None  # As the latest worker has reported it.
    usage_sent: bool = False
    first_event: bytes | None = None  # Whose id and model the later ones keep.
    seen: set[int | None] = field(default_factory=set)  # The indices of the choices that have had an event,
    introduced: set[int | None] = field(default_factory=set)  # a role,
    finished: set[int | None] = field(default_factory=set)  # and a finish reason.
    _text: bytearray = field(default_factory=bytearray)

    @property
    def text(self) -> str:
        return self._text.decode(errors="surrogatepass")

    def add_text(self, text: str, in_chat: bool) -> None:
        if self.obstacle is None:
            self._text += text.encode("utf-8", "surrogatepass")
            if len(self._text) > MAX_TRANSCRIPT_BYTES:
                return self.add_opaque("transcript_too_long")
            if ">" in text and in_chat and self._has_think_block(4 * len(text)):
                return self.add_opaque("reasoning")
            self.blank_outputs = self.blank_outputs + 1 if text.isspace() else 0
        self.outputs += 1
        return None

    def add_opaque(self, obstacle: str) -> None:
        """Output that no other worker can be given to go on from."""
        self.outputs += 1
        if self.obstacle is None:
            self.obstacle = obstacle
            self._text = bytearray()

    def _has_think_block(self, fresh_bytes: int) -> bool:
        """With no reasoning parser the think block comes as content, and chat templates rewrite it."""
        tail = self._text[-fresh_bytes - len(b"</think>") :]
        return b"</think>" in tail or self._text[:32].lstrip().startswith(b"<think>")
