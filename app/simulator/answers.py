"""What a request will be answered, worked out in full before the engine paces it."""

from dataclasses import dataclass
from typing import Any

import msgspec

from app.simulator.config import SimulatorConfig
from app.simulator.exchange import RequestError
from app.simulator.requests import (
    ChatRequest,
    CompletionRequest,
    Function,
    GenerationRequest,
    Message,
    Tool,
    render_chat,
    texts,
)
from app.simulator.text import START_TOKEN, tokenize, write


@dataclass
class Choice:
    tokens: list[str]
    finish_reason: str
    tool: str | None = None
    """The function that is called. The tokens are then its arguments."""


@dataclass
class Answer:
    prompts: list[list[str]]
    choices: list[Choice]


def prompt_tokens(text: str, config: SimulatorConfig, output: int = 0) -> list[str]:
    tokens = [START_TOKEN, *tokenize(text)]
    if len(tokens) + output > config.context_tokens:
        raise RequestError(
            f"This model's maximum context length is {config.context_tokens} tokens. However, you "
            f"requested {len(tokens) + output} tokens ({len(tokens)} in the prompt, {output} to generate)."
        )
    return tokens


def answer_completion(request: CompletionRequest, config: SimulatorConfig) -> Answer:
    parts = [
        _answer(prompt, request, config, resume=config.continuation)
        for prompt in texts(request.prompt, "prompt")
    ]
    return Answer([part.prompts[0] for part in parts], [choice for part in parts for choice in part.choices])


def answer_chat(request: ChatRequest, config: SimulatorConfig) -> Answer:
    if request.continue_final_message and request.add_generation_prompt:
        raise RequestError("Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
    messages, prefill = request.messages, ""
    resume = config.continuation and request.continue_final_message and messages[-1].role == "assistant"
    if resume:
        messages, prefill = messages[:-1], messages[-1].text
    prompt = render_chat(messages, request.tools) + prefill
    quote = messages[-1].text if messages and messages[-1].role == "tool" else None
    call = None if prefill else _function_to_call(request, messages)
    return _answer(prompt, request, config, resume=resume, quote=quote, call=call)


def _answer(
    prompt: str,
    request: GenerationRequest,
    config: SimulatorConfig,
    *,
    resume: bool,
    quote: str | None = None,
    call: Function | None = None,
) -> Answer:
    asked = request.max_completion_tokens or request.max_tokens
    tokens = prompt_tokens(prompt, config, asked or 1)
    limit = asked or config.context_tokens - len(tokens)
    stops = [request.stop] if isinstance(request.stop, str) else request.stop or []
    choices = []
    for index in range(request.n or 1):
        if call:
            output = tokenize(msgspec.json.encode(_example(call.parameters or {"type": "object"})).decode())
            choice = Choice(output[:limit], "length" if len(output) > limit else "tool_calls", call.name)
        else:
            output = write(
                prompt,
                length=config.answer_tokens,
                limit=limit,
                resume=resume,
                endless=bool(request.ignore_eos),
                choice=index,
                quote=quote,
            )
            choice = _until_stop(output, stops) or Choice(
                output, "length" if len(output) == limit else "stop"
            )
        choices.append(choice)
    return Answer([tokens], choices)


def _until_stop(tokens: list[str], stops: list[str]) -> Choice | None:
    text = "".join(tokens) if stops else ""
    left = min((text.index(stop) for stop in stops if stop and stop in text), default=None)
    if left is None:
        return None
    kept = []
    for token in tokens:
        if left <= 0:
            break
        kept.append(token[:left])
        left -= len(token)
    return Choice(kept, "stop")


def _function_to_call(request: ChatRequest, messages: list[Message]) -> Function | None:
    """The function asked for, else the first; left to itself, the model answers a tool's result in words."""
    functions = [tool.function for tool in request.tools or []]
    if isinstance(request.tool_choice, Tool):
        name = request.tool_choice.function.name
        if named := next((function for function in functions if function.name == name), None):
            return named
        raise RequestError("The tool named in `tool_choice` is not among `tools`.", param="tool_choice")
    has_result = bool(messages) and messages[-1].role == "tool"
    if not functions or request.tool_choice == "none" or (has_result and request.tool_choice != "required"):
        return None
    return functions[0]


def _example(schema: Any, depth: int = 0) -> Any:
    """A value that fits the common parts of a JSON schema."""
    if depth > 16:
        return None
    match schema:
        case {"const": value} | {"enum": [value, *_]} | {"default": value}:
            return value
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
            return _example(first, depth + 1)
        case {"properties": dict(properties)}:
            return {name: _example(inner, depth + 1) for name, inner in properties.items()}
        case {"type": "array"}:
            return [_example(schema.get("items"), depth + 1)]
        case {"type": str(kind)} | {"type": [str(kind), *_]}:
            return {"object": {}, "integer": 1, "number": 1, "boolean": True, "null": None}.get(
                kind, "simulated"
            )
    return "simulated"
