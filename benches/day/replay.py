"""Replays calls.jsonl through `palier mcp`, once for each form of results, and counts the tokens that a model reads."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from recording import Result, clone, connect, load, replay
from tokenizers import CompiledTokenizer, Tokenizer


def count(results: list[Result], tokenizer: CompiledTokenizer) -> Counter[str]:
    tokens: Counter[str] = Counter()
    for result in results:
        tokens[result.tool] += len(tokenizer.encode(result.text, add_special_tokens=False).ids)
    return tokens


def row(name: str, calls: int, as_json: int, as_text: int) -> str:
    return f"| {name} | {calls} | {as_json:,} | {as_text:,} | {1 - as_text / as_json:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("palier", type=Path, help="the program to measure")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a model on Hugging Face")
    parser.add_argument("--tier", default="auto", choices=["auto", "namespaces", "landlock"])
    options = parser.parse_args()
    tokenizer = Tokenizer.from_pretrained(options.tokenizer).compile()

    days = {}
    for form in ("json", "text"):
        with clone() as scratch, connect(options.palier.resolve(), form, options.tier, scratch) as client:
            days[form] = list(replay(load("calls.jsonl"), client, client))
    for line, (first, second) in enumerate(zip(days["json"], days["text"], strict=True), 1):
        if first.failed != second.failed:
            sys.exit(f"the replays differ at call {line}:\n{first.text}\n{second.text}")

    calls = Counter(result.tool for result in days["text"])
    as_json, as_text = count(days["json"], tokenizer), count(days["text"], tokenizer)
    print(f"Tokens of {options.tokenizer}. {sum(result.failed for result in days['text'])} calls were errors.\n")
    print("| tool | calls | json | text | saved |\n|---|---|---|---|---|")
    for tool, number in calls.most_common():
        print(row(f"`{tool}`", number, as_json[tool], as_text[tool]))
    print(row("all", calls.total(), as_json.total(), as_text.total()))


if __name__ == "__main__":
    main()
