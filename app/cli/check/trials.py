"""Tries each feature of one model, and judges the reply."""

import asyncio
from typing import Any

from app.cli.check.findings import Finding, Verdict
from app.cli.client.advice import likely_fix
from app.cli.client.calls import CHAT, COMPLETIONS, EMBEDDINGS, Call, Client
from app.cli.client.record import Outcome, Record
from app.cli.client.terminal import problem, seconds
from app.protocol.fastjson import loads_or_none

BRIEF_TOKENS = 16
TOOL_TOKENS = 512  # A reasoning model thinks before it calls.
TRIES_WHEN_FULL = 3
LONGEST_PAUSE = 2.0

_QUESTION = {"role": "user", "content": "What is the weather in Oslo now? Use a tool if you have one."}
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER = {"name": "get_weather", "description": "Get the current weather in a city.", "parameters": _CITY}
_TOOLS = [{"type": "function", "function": _WEATHER}]

# How engines say that a model lacks a feature, whatever the status: llama.cpp's embedding server says 500.
_LACKS = ("not support", "does not logits computation", "chat template", "tool-call-parser", "--jinja")
_TOOL_FIXES = {
    "vllm": "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser.",
    "sglang": "Start SGLang with the model's --tool-call-parser.",
    "llamacpp": "Use a model trained for tools, with --jinja and a chat template that has them.",
}
_TOOL_FIX = "Use a model whose chat template has tools, and turn on the engine's tool parser."


class Trials:
    def __init__(self, client: Client, model: str, engine: str | None, key_fix: str) -> None:
        self.hopeless = False  # Whatever else is asked would fail in the same way.
        self._client = client
        self._model = model
        self._key_fix = key_fix
        self._tool_fix = _TOOL_FIXES.get(engine or "", _TOOL_FIX)
        self._plain_prompt_tokens: int | None = None
        self._calls: list[dict[str, Any]] = []

    async def completion(self) -> Finding:
        prompt = "The old lighthouse keeper climbed the stairs and"
        return self._answer("completion", await self._generate(COMPLETIONS, prompt=prompt))

    async def chat(self) -> Finding:
        record = await self._generate(CHAT, messages=[_QUESTION])
        self._plain_prompt_tokens = record.prompt_tokens
        return self._answer("chat", record)

    async def chat_stream(self) -> Finding:
        return await self._stream(CHAT, messages=[_QUESTION])

    async def completion_stream(self) -> Finding:
        return await self._stream(COMPLETIONS, prompt="The tide comes in and")

    async def tool_call(self) -> Finding:
        for forced in ({}, {"tool_choice": "required"}):
            record = await self._generate(CHAT, TOOL_TOKENS, messages=[_QUESTION], tools=_TOOLS, **forced)
            if not record.ok:
                return self._failure("tool-call", record, offer=self._tool_fix)
            if record.tool_calls:
                return self._judge_call(record, forced=bool(forced))
            if record.prompt_tokens and record.prompt_tokens == self._plain_prompt_tokens:
                detail = "the tools never reach the model: the prompt is no longer with them than without"
                return Finding("tool-call", Verdict.NOT_OFFERED, detail, self._tool_fix)
            if "get_weather" in record.text and "{" in record.text:
                return Finding("tool-call", Verdict.BROKEN, "the call came as plain text", self._tool_fix)
        if record.finish_reason == "length" and not record.text:
            return Finding("tool-call", Verdict.UNKNOWN, f"it was still reasoning after {TOOL_TOKENS} tokens")
        detail = "it answers in words, even when a call is required"
        return Finding("tool-call", Verdict.NOT_OFFERED, detail, self._tool_fix)

    async def tool_result(self) -> Finding:
        messages = [_QUESTION, {"role": "assistant", "content": None, "tool_calls": self._calls}]
        messages += [
            {"role": "tool", "tool_call_id": c["id"], "content": "7 degrees, rain"} for c in self._calls
        ]
        record = await self._generate(CHAT, TOOL_TOKENS, messages=messages, tools=_TOOLS)
        if not record.ok:  # It made the call, so a refusal of the result is a fault.
            fix = self._tool_fix if record.status in (400, 422, 500) else likely_fix(record, self._key_fix)
            verdict = Verdict.UNKNOWN if record.outcome is Outcome.REJECTED else Verdict.BROKEN
            return Finding("tool-result", verdict, problem(record), fix)
        return self._answer("tool-result", record)

    async def embeddings(self) -> Finding:
        record = await self._send(EMBEDDINGS, {"input": "The tide comes in twice a day."})
        if not record.ok:
            return self._failure("embeddings", record, offer="Serve an embedding model, if you need one.")
        if not record.dimensions:
            return Finding("embeddings", Verdict.BROKEN, "the reply has no vector", "Read the server's log.")
        return Finding("embeddings", Verdict.WORKS, f"{record.dimensions} dimensions")

    async def _stream(self, path: str, **members: Any) -> Finding:
        record = await self._generate(path, stream=True, stream_options={"include_usage": True}, **members)
        found = self._answer("stream", record)
        if found.verdict is not Verdict.WORKS:
            return found
        usage = "" if record.completion_tokens else "; it sends no usage, so tokens are estimated"
        return Finding(
            "stream", Verdict.WORKS, f"first token after {seconds(record.time_to_first_token)}{usage}"
        )

    def _judge_call(self, record: Record, *, forced: bool) -> Finding:
        call = record.tool_calls[0]
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if not isinstance(loads_or_none(arguments.encode(errors="replace")), dict):
            fault = f"the arguments are not a JSON object: {arguments}"
        elif name != "get_weather":
            fault = f"it called {name!r}, which was not offered"
        elif not call["id"]:
            fault = "the call has no id"
        else:
            self._calls = record.tool_calls
            when = ", but only when tool_choice requires it" if forced else ""
            return Finding("tool-call", Verdict.WORKS, f"{name}({arguments}){when}")
        return Finding("tool-call", Verdict.BROKEN, fault, self._tool_fix)

    def _answer(self, check: str, record: Record) -> Finding:
        if not record.ok:
            return self._failure(check, record)
        if not (record.text or record.reasoning or record.tool_calls):
            return Finding(check, Verdict.BROKEN, "the answer is empty", "Check the model's template.")
        return Finding(check, Verdict.WORKS, f"answered in {seconds(record.duration)}")

    def _failure(self, check: str, record: Record, offer: str = "") -> Finding:
        """`offer` says how to get an optional feature. To refuse one of those is only to lack it."""
        said, status = record.error.lower(), record.status
        no_route = status in (405, 501) or record.code == "endpoint_not_supported"
        no_route = no_route or (status == 404 and "model" not in said)
        if no_route or any(phrase in said for phrase in _LACKS) or (offer and status in (400, 422)):
            return Finding(check, Verdict.NOT_OFFERED, problem(record), offer)
        self.hopeless = status in (401, 403, 404) or record.outcome in (Outcome.TIMEOUT, Outcome.REJECTED)
        full = record.outcome is Outcome.REJECTED and "loading model" not in said
        verdict = Verdict.UNKNOWN if full else Verdict.BROKEN
        return Finding(check, verdict, problem(record), likely_fix(record, self._key_fix))

    async def _generate(self, path: str, tokens: int = BRIEF_TOKENS, **members: Any) -> Record:
        return await self._send(path, {**members, "max_tokens": tokens, "temperature": 0})

    async def _send(self, path: str, members: dict[str, Any]) -> Record:
        call = Call({"model": self._model, **members}, path)
        record = await self._client.send(call)
        for _ in range(TRIES_WHEN_FULL - 1):
            if record.outcome is Outcome.REJECTED:
                await asyncio.sleep(min(record.retry_after or LONGEST_PAUSE, LONGEST_PAUSE))
                record = await self._client.send(call)
        return record
