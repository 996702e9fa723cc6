"""How often an answer whose llama.cpp server is killed equals an unbroken one, in text and in usage.

An engine rounds differently when it reads tokens as a prompt than when it writes them, and may then choose
another word. So each answer is also compared with what the engine, asked directly, adds to the same start.

python -m tests.benchmarks.real_continuation    (after tests/real_engine/install.sh)
"""

import argparse
import sys
import warnings

from tests.real_engine.answers import ENDPOINTS, PROMPTS, Transcript, ask, streamed
from tests.real_engine.processes import CHAT_MODEL, LlamaServer, Tidegate

# With its prompt cache, the second server would reuse the very numbers of an earlier run, and look better.
UNCACHED = {"cache_prompt": False}
IN_FLIGHT = 3  # Tokens that the victim may still write before the signal lands.


def broken(victim, spare, endpoint, cut, options):
    """A new gateway each time, so that it has no memory of the victim's earlier deaths."""
    with Tidegate(victim, spare, routing="round_robin", continuation="on") as gateway:
        stream = ask(gateway.sdk(), endpoint, stream=True, **options)
        answer = Transcript().read(stream, after=cut, then=victim.kill)
        moves = gateway.settled()("model_migration_total", migration_type="ongoing_request")
        assert moves == 1, f"the kill after {cut} tokens did not break the stream"
    victim.start()
    return answer


def continued_directly(server, endpoint, start, options):
    """The text if `server` is handed the tokens `start` with no gateway between."""
    while start[-1].isspace():
        start = start[:-1]
    text, sdk = "".join(start), server.sdk()
    options = options | {"max_tokens": options["max_tokens"] - len(start)}
    if endpoint == "completions":
        return text + streamed(sdk, endpoint, prompt=PROMPTS[endpoint] + text, **options).text
    messages = [{"role": "user", "content": PROMPTS[endpoint]}, {"role": "assistant", "content": text}]
    rest = sdk.chat.completions.create(
        model=CHAT_MODEL, messages=messages, temperature=0, stream=True, **options
    )
    return text + Transcript().read(rest).text


def measure(victim, spare, endpoint, cuts, options):
    unbroken, again = (streamed(server.sdk(), endpoint, **options) for server in (victim, spare))
    assert unbroken.text == again.text, "two unbroken runs differ, so there is nothing to compare with"
    print(f"{endpoint}: {unbroken.usage} {unbroken.text!r}", file=sys.stderr)
    rows = []
    for cut in cuts:
        answer = broken(victim, spare, endpoint, cut, options)
        whole = (len(answer.ids), answer.roles, len(answer.finish_reasons)) == (1, unbroken.roles, 1)
        starts = [unbroken.pieces[:end] for end in range(cut, cut + IN_FLIGHT + 1)]
        faithful = any(answer.text == continued_directly(spare, endpoint, s, options) for s in starts)
        rows.append((whole, answer.usage == unbroken.usage, answer.text == unbroken.text, faithful))
        if not all(rows[-1]):
            print(f"  cut at {cut}: {rows[-1]} {answer.usage} {answer.text!r}", file=sys.stderr)
    figures = [len(cuts), *map(sum, zip(*rows, strict=True))]
    return f"| `{endpoint}` | {' | '.join(map(str, figures))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuts", type=int, default=21, help="how many cut points, three tokens apart")
    cuts = range(1, 3 * parser.parse_args().cuts, 3)
    options = {"max_tokens": cuts[-1] + 19, "extra_body": UNCACHED}
    warnings.filterwarnings("ignore", "deprecated$")  # The OpenAI SDK says so of /v1/completions.
    with LlamaServer() as victim, LlamaServer() as spare:
        rows = [measure(victim, spare, endpoint, cuts, options) for endpoint in ENDPOINTS]
    print("| Endpoint | Cuts | Whole | Usage as unbroken | Text as unbroken | Text as continued directly |")
    print("|---|---|---|---|---|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
