"""The turns of `tidegate chat`. The answer goes to standard output, and all else to standard error."""

import asyncio
import contextlib
import sys
from time import monotonic
from typing import Any

from app.cli.client.advice import likely_fix
from app.cli.client.calls import Call, Client
from app.cli.client.record import Outcome, Record
from app.cli.client.terminal import console, one_line, plain, problem, seconds
from app.cli.failure import fail

HELP = "/clear forgets the conversation, /retry asks again, /exit or Ctrl-D leaves. Ctrl-C stops an answer."
_OPEN, _CLOSE = "<think>", "</think>"


class Thoughts:
    """Takes a leading `<think>` block, as engines with no reasoning parser send it, out of the answer."""

    def __init__(self) -> None:
        self._held = ""  # It may be the start of a tag.
        self._state = "start"

    def split(self, text: str) -> tuple[str, str]:
        """The reasoning and the answer in the next piece of text."""
        text, self._held = self._held + text, ""
        if self._state == "start":
            if text.lstrip().startswith(_OPEN):
                self._state, text = "thinking", text.lstrip().removeprefix(_OPEN)
            elif _OPEN.startswith(text.lstrip()):
                self._held = text
                return "", ""
            else:
                self._state = "answer"
        if self._state == "answer":
            return "", text
        thought, closed, answer = text.partition(_CLOSE)
        if closed:
            self._state = "answer"
        elif (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
            thought, self._held = thought[:at], thought[at:]
        return thought, answer

    def rest(self) -> tuple[str, str]:
        return (self._held, "") if self._state == "thinking" else ("", self._held)


class _Display:
    """One reply, as it arrives."""

    def __init__(self) -> None:
        self.answer = ""
        self._out, self._aside = console(), console(stderr=True)
        self._thoughts = Thoughts()
        self._reasoning = False
        self._line_open = False

    def add(self, reasoning: str, text: str) -> None:
        thought, answer = self._thoughts.split(text)
        self._show(reasoning + thought, answer)

    def close(self) -> None:
        self._show(*self._thoughts.rest())
        self._end_line()

    def _show(self, reasoning: str, answer: str) -> None:
        if reasoning := reasoning if self._reasoning else reasoning.lstrip():
            if not self._reasoning:
                self._end_line()
                self._aside.out("Reasoning:", style="bold dim")
                self._reasoning = True
            self._write(reasoning)
        if answer := answer if self.answer else answer.lstrip("\n"):
            if self._reasoning:
                self._end_line()
                self._aside.out("Answer:", style="bold")
                self._reasoning = False
            self.answer += answer
            self._write(answer)

    def _write(self, text: str) -> None:
        if self._reasoning:
            self._aside.out(plain(text), style="dim italic", end="")
        else:  # Not through rich, which would turn tabs into spaces.
            print(plain(text), end="", file=self._out.file, flush=True)
        self._line_open = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._line_open:
            self._write("\n")


class Conversation:
    def __init__(self, client: Client, members: dict[str, Any], system: str | None) -> None:
        self._client = client
        self._members = members
        self._opening = [{"role": "system", "content": system}] if system else []
        self._history = self._opening
        self._asked: list[dict[str, str]] = []  # The messages of the last request.
        self._aside = console(stderr=True)

    def answer_pipe(self) -> bool:
        question = sys.stdin.buffer.read().decode(errors="replace").strip()
        if not question:
            fail("the input is empty; pipe a question in, or run this in a terminal")
        record = self._ask([*self._history, {"role": "user", "content": question}])
        if record.outcome is Outcome.CANCELLED:
            raise KeyboardInterrupt
        if not record.ok or record.finish_reason == "length":
            self._report(record)
        return record.ok

    def interact(self) -> None:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  It gives `input` editing and history.
        self._aside.out(f"{one_line(self._members['model'])} at {self._client.url}", style="bold")
        self._aside.out(HELP, style="dim")
        while (line := self._read()) != "/exit":
            if line == "/clear":
                self._history, self._asked = self._opening, []
                self._aside.out("The conversation is forgotten.", style="dim")
            elif line == "/retry" and self._asked:
                self._report(self._ask(self._asked))
            elif line[:1] == "/" and line[1:].isalpha():
                self._aside.out(HELP, style="dim")
            elif line:
                self._report(self._ask([*self._history, {"role": "user", "content": line}]))

    def _read(self) -> str:
        """A line that ends in a backslash goes on in the next."""
        self._aside.out("")
        try:
            text = input("> ")
            while text.endswith("\\"):
                text = text[:-1] + "\n" + input(". ")
        except KeyboardInterrupt:
            return ""
        except UnicodeDecodeError:
            self._aside.out("That is not in this terminal's encoding.", style="red")
            return ""
        except EOFError:
            self._aside.out("")
            return "/exit"
        return text.strip()

    def _ask(self, messages: list[dict[str, str]]) -> Record:
        """Only a whole answer joins the history, and without its reasoning."""
        self._asked, record, display = messages, Record(monotonic()), _Display()
        call = Call(self._members | {"messages": messages})
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(self._client.send(call, record, display.add))
        display.close()
        if record.ok:
            self._history = [*messages, {"role": "assistant", "content": display.answer}]
        return record

    def _report(self, record: Record) -> None:
        if record.outcome is Outcome.CANCELLED:
            self._aside.out("Stopped. This turn is left out of the conversation.", style="dim")
        elif not record.ok:
            kind = record.outcome.replace("_", " ")
            self._aside.out(f"Failed ({kind}): {problem(record)}", style="red")
            self._aside.out(likely_fix(record), style="dim")
        else:
            facts = [f"{record.output_tokens} tokens", f"first after {seconds(record.time_to_first_token)}"]
            if record.time_per_token:
                facts.append(f"{1 / record.time_per_token:.1f} tokens/s")
            if record.finish_reason == "length":
                facts.append("cut at the token limit")
            self._aside.out(f"({', '.join(facts)})", style="dim")
