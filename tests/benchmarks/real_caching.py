"""What two llama.cpp servers say they had cached, in multi-turn chats, under each routing policy.

python -m tests.benchmarks.real_caching    (after tests/real_engine/install.sh)
"""

import argparse

from tests.real_engine.conversations import QUESTIONS, SUBJECTS, converse


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="how many orders of turns to try")
    seeds = range(1, parser.parse_args().seeds + 1)
    print("| Seed | Routing | Prompt tokens | Cached | Computed | Requests per worker |")
    print("|---|---|---|---|---|---|")
    for seed in seeds:
        for routing in ("prefix", "round_robin"):
            tally = converse(routing, chats=len(SUBJECTS), turns=len(QUESTIONS), seed=seed)
            cached = f"{tally.cached_tokens} ({tally.cached_tokens / tally.prompt_tokens:.0%})"
            split = " and ".join(str(count) for _, count in tally.requests.most_common())
            row = seed, f"`{routing}`", tally.prompt_tokens, cached, tally.computed_tokens, split
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
