"""What the client has received of an answer, across every worker that has written some of it."""

from app.protocol.replies import Usage

MAX_TRANSCRIPT_BYTES = 2**20


class Transcript:
    def __init__(self, obstacle: str | None) -> None:
        self.obstacle = obstacle  # Why it cannot be continued. While there is one, no text is kept.
        self.outputs = 0  # Events that carried output: the estimate of its tokens.
        self.blank_outputs = 0  # How many of the last ones were only whitespace.
        self.usage: Usage | None = None  # As the latest worker has reported it.
        self.usage_sent = False
        self.first_event: bytes | None = None  # Whose id and model the later ones keep.
        # The indices of the choices that have had an event, a role, and a finish reason.
        self.seen: set[int | None] = set()
        self.introduced: set[int | None] = set()
        self.finished: set[int | None] = set()
        self._text = bytearray()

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
