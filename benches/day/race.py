"""Times a recorded working day through Palier, through unconfined tools, and through four other sandboxes.

Every contender is reached by MCP over standard input and output, from the same client. A day's time is the sum of its
calls, which come back to back. It leaves out the start of the servers, but includes Palier's first checkpoint.

The peers confine the plain tools of server.py, which keep no log and no undo. Each peer runs in two ways:

- With a sandbox for each command, as Palier has. The file tools are then a second server, which stays in one sandbox.
- With one sandbox around the whole server, which is the fastest way. Its rules then cannot differ between calls.
"""

import argparse
import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from chart import Bar, draw
from recording import HERE, Call, Client, Result, Scratch, clone, connect, is_command, load, replay, serve
from sandboxes import PEERS

EACH, WHOLE = "a sandbox for each command", "one sandbox for the whole day"
EXIT_CODE = re.compile(r"\[exit code (\d+)\]\s*$")

# One for commands, and one for the file tools.
Clients = tuple[Client, Client]


@dataclass(frozen=True)
class Contender:
    name: str
    way: str
    start: Callable[[Scratch], contextlib.AbstractContextManager[Clients]]

    def __str__(self) -> str:
        return f"{self.name}, {self.way}" if self.way else self.name


@dataclass(frozen=True)
class Day:
    results: list[Result]
    tree: dict[str, str]

    def seconds(self, commands: bool | None = None) -> float:
        return sum(result.seconds for result in self.results if commands in (None, is_command(result.tool)))


@contextlib.contextmanager
def through_palier(program: Path, tier: str, scratch: Scratch) -> Iterator[Clients]:
    with connect(program, "text", tier, scratch) as client:
        yield client, client


@contextlib.contextmanager
def through_server(peers: Path, modes: list[list[str]], scratch: Scratch) -> Iterator[Clients]:
    """Starts server.py with each of `modes`. The first takes the commands, and the last the file tools."""
    (scratch.root / "tmp").mkdir()
    rg = (peers / "bin/rg").resolve()
    scratch.env.update(TMPDIR=str(scratch.root / "tmp"), DAY_RG=str(rg), DAY_SRT=str(peers / "srt"))
    server: list[str | Path] = [peers / "python/bin/python", "-B", HERE / "server.py"]
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(serve([*server, *mode], scratch)) for mode in modes]
        yield clients[0], clients[-1]


def contenders(palier: Path, peers: Path) -> list[Contender]:
    server = partial(partial, through_server, peers)
    return [
        Contender("unconfined", "", server([[]])),
        Contender("Palier", EACH, partial(through_palier, palier, "namespaces")),
        Contender("Palier, no namespaces", EACH, partial(through_palier, palier, "landlock")),
        *(Contender(peer, EACH, server([["--each", peer], ["--whole", peer]])) for peer in PEERS),
        *(Contender(peer, WHOLE, server([["--whole", peer]])) for peer in PEERS),
    ]


def choose(recorded: list[Call]) -> tuple[list[Call], Counter[str]]:
    """The calls that every contender can make, and why the others are left out."""
    calls: list[Call] = []
    left_out: Counter[str] = Counter()
    terminals: dict[str, bool] = {}
    for call in recorded:
        arguments = dict(call["arguments"])
        if arguments.pop("background", False):
            terminals[f"job {len(terminals) + 1}"] = arguments.get("tty", False)
        if arguments.get("tty") or terminals.get(arguments.get("job_id", "")):
            left_out["for a job with a terminal"] += 1
        elif "job_id" in arguments:
            left_out["for a wait on a job, which runs as a command instead"] += 1
        elif arguments.get("command", "").startswith("git push"):
            left_out["for a push, which Palier would ask a person about"] += 1
        else:
            calls.append({**call, "arguments": arguments})
    return calls, left_out


def snapshot(scratch: Scratch) -> dict[str, str]:
    """The work tree and the history, but for what holds a time: bytecode, and the ids of commits."""
    log = ["git", "log", "--all", "--format=%T %s %D"]
    commits = subprocess.check_output(log, cwd=scratch.workspace, env=scratch.env, text=True).splitlines()
    tree = {"the history": "\n".join(sorted(commits))}
    for path in scratch.workspace.rglob("*"):
        name = path.relative_to(scratch.workspace)
        if path.is_file() and not {".git", "__pycache__"} & set(name.parts):
            tree[str(name)] = f"{os.access(path, os.X_OK)} {hashlib.sha256(path.read_bytes()).hexdigest()}"
    return tree


def is_confined(clients: Clients, scratch: Scratch) -> bool:
    """Whether neither a command nor a file tool can write beside the scratch home."""
    outside = scratch.root / "outside"
    calls = [
        {"name": "bash", "arguments": {"command": f"touch '{outside}'"}},
        {"name": "write_file", "arguments": {"path": str(outside), "content": ""}},
    ]
    list(replay(calls, *clients))
    return not outside.exists()


def run(contender: Contender, calls: list[Call]) -> Day:
    with clone() as scratch:
        with contender.start(scratch) as clients:
            # Or a contender that syncs would pay for writing the clone out.
            os.sync()
            results = list(replay(calls, *clients))
            if is_confined(clients, scratch) != bool(contender.way):
                sys.exit(f"{contender}: a write outside the workspace did not go as it should")
        return Day(results, snapshot(scratch))


def outcome(result: Result) -> tuple[bool, int]:
    code = EXIT_CODE.search(result.text) if is_command(result.tool) else None
    return result.failed, int(code[1]) if code else 0


def differences(calls: list[Call], day: Day, model: Day) -> Iterator[str]:
    for call, got, wanted in zip(calls, day.results, model.results, strict=True):
        if outcome(got) != outcome(wanted):
            yield f"{call}\ngave: {got.text[-500:]}\nand unconfined: {wanted.text[-500:]}"
    for name in sorted({name for name, _ in day.tree.items() ^ model.tree.items()}):
        yield f"{name} differs at the end"


def print_table(days: dict[Contender, list[Day]], bars: dict[Contender, Bar]) -> None:
    print("| through | with | the day | range | ratio | commands | file tools |\n|---|---|---|---|---|---|---|")
    for contender, bar in bars.items():
        totals = [day.seconds() for day in days[contender]]
        commands, files = (median(day.seconds(kind) for day in days[contender]) for kind in (True, False))
        print(
            f"| {bar.name} | {bar.group} | {bar.seconds:.2f} s | {min(totals):.2f} to {max(totals):.2f} "
            f"| {bar.ratio:.2f} | {commands:.2f} s | {files:.2f} s |"
        )


def print_losses(calls: list[Call], days: list[Day], unconfined: list[Day], most: int) -> None:
    """Prints the time that each tool lost against unconfined, and then the calls that lost the most."""
    ours, theirs = (
        [1000 * median(day.results[at].seconds for day in rounds) for at in range(len(calls))]
        for rounds in (days, unconfined)
    )
    rows = []
    for tool, number in Counter(call["name"] for call in calls).most_common():
        places = [at for at, call in enumerate(calls) if call["name"] == tool]
        rows.append((f"all {number} of `{tool}`", sum(ours[at] for at in places), sum(theirs[at] for at in places)))
    for at in sorted(range(len(calls)), key=lambda at: theirs[at] - ours[at])[:most]:
        subject = str(next(iter(calls[at]["arguments"].values()))).splitlines()[0][:70].replace("|", "\\|")
        rows.append((f"{calls[at]['name']} `{subject}`", ours[at], theirs[at]))
    print("| call | ms | unconfined | lost |\n|---|---|---|---|")
    for name, mine, plain in rows:
        print(f"| {name} | {mine:.0f} | {plain:.0f} | {mine - plain:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("palier", type=Path, help="the program to measure")
    parser.add_argument("--tools", type=Path, default=HERE.parents[1] / "target/tools", help="as for install-tools")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", metavar="REGEX", help="the contenders to run beside unconfined")
    parser.add_argument("--losses", type=int, default=0, metavar="N", help="lists the N calls where Palier loses most")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="writes a chart as SVG")
    parser.add_argument("--once", action="store_true", help="prints each call's time in one unconfined day, as JSON")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")

    recorded = load("calls.jsonl", "afternoon.jsonl")
    calls, left_out = choose(recorded)
    unconfined, *confined = contenders(options.palier.resolve(), options.tools.resolve() / "peers")
    field = [unconfined, *(contender for contender in confined if re.search(options.only, str(contender)))]
    days: dict[Contender, list[Day]] = {contender: [] for contender in field}
    # This run warms the caches, and is what the others must match.
    model = run(unconfined, calls)
    if options.once:
        commands_run = (call["arguments"].get("command") for call in calls)
        print(json.dumps([(it, result.seconds) for it, result in zip(commands_run, model.results, strict=True)]))
        return
    for turn in range(options.rounds):
        for contender in field[:: -1 if turn % 2 else 1]:
            day = run(contender, calls)
            if faults := list(differences(calls, day, model)):
                sys.exit("\n\n".join([f"{contender} did not do the same job:", *faults[:10]]))
            print(f"round {turn + 1}: {contender}: {day.seconds():.2f} s", file=sys.stderr)
            days[contender].append(day)

    times = {contender: median(day.seconds() for day in days[contender]) for contender in field}
    bars = {
        it: Bar(it.way, it.name, times[it], times[it] / times[unconfined], it.name.startswith("Palier"))
        for it in sorted(field, key=lambda it: (["", EACH, WHOLE].index(it.way), times[it]))
    }
    commands = sum(is_command(call["name"]) for call in calls)
    failures = sum(outcome(result) != (False, 0) for result in model.results)
    print(f"Medians of {options.rounds} round(s) of {len(calls)} calls, of which {commands} are commands.")
    print(f"The same {failures} failed for every contender, and all left the same files and commits.")
    print(f"Left out of the {len(recorded)} recorded: {'; '.join(f'{n} {why}' for why, n in left_out.items())}.\n")
    print_table(days, bars)
    for contender in field:
        if options.losses and bars[contender].ours:
            print(f"\n{contender.name}:\n")
            print_losses(calls, days[contender], days[unconfined], options.losses)
    if options.chart:
        title = f"A recorded working day of {len(calls)} tool calls (shorter is better)"
        options.chart.write_text(draw(title, list(bars.values())))


if __name__ == "__main__":
    main()
