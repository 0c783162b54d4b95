"""Runs Fencepost, a bare JetStream queue, BullMQ and Temporal in turn on the same work.

Each run has fresh servers, and the two sides take turns at going first. Only the bare queue always
runs second, as a part of `fencepost bench`. It prints the medians as a Markdown table, and draws
docs/performance.svg.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import chart
import servers

HERE = Path(__file__).resolve().parent
FENCEPOST = HERE.parent / "target" / "release" / "fencepost"
BULLMQ = servers.BUILT / "bullmq" / "release" / "bench-bullmq"
PYTHON = servers.BUILT / "venv" / "bin" / "python"
IN_FLIGHT = 256
PYTHON_IN_FLIGHT = {"fencepost": IN_FLIGHT, "bullmq": 16, "temporal": 64}
"""With more, BullMQ's Python client is slower, and some of Temporal's tasks time out."""
RUN_SECONDS = 900

Figures = dict[str, float]
Run = Callable[[], Figures]


def timed(command: Sequence[object], tasks: int | None, **others: servers.Server) -> Figures:
    """What the command prints. If it runs only the `tasks`, also the CPU that each has cost."""

    def cpu_seconds() -> Figures:
        own = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return {"command": own} | {name: other.cpu_seconds() for name, other in others.items()}

    before = cpu_seconds()
    figures: Figures = json.loads(
        subprocess.check_output(list(map(str, command)), timeout=RUN_SECONDS)
    )
    if tasks:
        figures |= {
            f"{it}_us": 1e6 * (now - before[it]) / tasks for it, now in cpu_seconds().items()
        }
    return figures | {"server_mib": others["server"].peak_bytes() / 2**20}


def fencepost(
    *flags: str, fsync: bool = False, tasks: int = 50_000, in_flight: int = IN_FLIGHT
) -> Figures:
    with servers.nats(fsync) as broker:
        command = [FENCEPOST, "bench", "--json", f"--server={broker.address}", *flags]
        command += [f"--tasks={tasks}", f"--in-flight={in_flight}"]
        return timed(command, None if flags else tasks, server=broker)


def cluster(tasks: int = 30_000) -> Figures:
    """Three brokers that sync each write, with three replicas of three partitions."""
    with servers.nats_cluster(fsync=True) as (first, second, third):
        flags = [f"--server={first.address}", "--replicas=3"]
        # A namespace can be made only once all three have joined.
        deadline = time.monotonic() + servers.START_SECONDS
        while subprocess.run([FENCEPOST, "init", *flags], capture_output=True).returncode:
            if time.monotonic() > deadline:
                raise RuntimeError("the cluster did not form")
            time.sleep(0.5)
        command = [FENCEPOST, "bench", *flags, "--partitions=3", "--json", f"--tasks={tasks}"]
        return timed(command, tasks, server=first, second=second, third=third)


def bullmq(fsync: bool, tasks: int = 50_000) -> Figures:
    with servers.redis(fsync) as redis:
        return timed([BULLMQ, redis.address, tasks, IN_FLIGHT], tasks, server=redis)


def python(system: str, fsync: bool, tasks: int = 5000) -> Figures:
    """A worker and a submitter, each in a process of its own."""
    start = {"fencepost": servers.nats, "bullmq": servers.redis, "temporal": servers.temporal}
    with ExitStack() as stack:
        reached = stack.enter_context(start[system](fsync))
        others = {"server": reached}
        if system == "fencepost":
            reached = others["sidecar"] = stack.enter_context(servers.sidecar(FENCEPOST, reached))

        def agent(role: str) -> list[str]:
            words = [system, role, reached.address, tasks, PYTHON_IN_FLIGHT[system]]
            return list(map(str, [PYTHON, HERE / "agents.py", *words]))

        worker = servers.Server("", stack.enter_context(servers.running(agent("work"))))
        return timed(agent("submit"), tasks + 2 * PYTHON_IN_FLIGHT[system], worker=worker, **others)


@dataclass
class Measure:
    name: str
    title: str
    other: str
    ours: Run
    theirs: Run | None = None
    """`None` for the baseline that `ours` runs itself."""
    figure: str = "tasks_per_second"
    most_pairs: int = 99
    is_charted: bool = True

    def pair(self, number: int) -> tuple[Figures, Figures]:
        if self.theirs is None:
            both = self.ours()
            return both, {self.figure: both[f"baseline_{self.figure}"]}
        if number % 2:
            theirs = self.theirs()
            return self.ours(), theirs
        return self.ours(), self.theirs()


def measures() -> list[Measure]:
    found = []
    for fsync, suffix, sync in (False, "", "no fsync"), (True, "-fsync", "fsync"):
        rust, sdk = partial(fencepost, fsync=fsync), partial(python, "fencepost", fsync)
        bare = partial(rust, "--baseline", tasks=10_000 if fsync else 50_000)
        bull, temporal = partial(python, "bullmq", fsync), partial(python, "temporal", fsync, 500)
        found += [
            Measure(f"bare{suffix}", f"Rust, {sync}", "Bare queue", bare),
            Measure(f"bullmq{suffix}", f"Rust, {sync}", "BullMQ", rust, partial(bullmq, fsync)),
            Measure(f"python{suffix}", f"Python, {sync}", "BullMQ", sdk, bull),
            Measure(
                f"temporal{suffix}", f"Python, {sync}", "Temporal", sdk, temporal, most_pairs=3
            ),
        ]
    lone = partial(fencepost, "--baseline", tasks=3000, in_flight=1)
    # Long enough to hold some of the broker's garbage collections, which a large heap makes rare.
    long, synced = partial(fencepost, tasks=200_000), partial(fencepost, fsync=True, tasks=30_000)
    retained, parked = partial(long, "--retained=1000000"), partial(fencepost, "--parked=50000")
    own = partial(Measure, is_charted=False)
    return [
        *found,
        own("latency", "p50 in ms, one in flight", "Bare queue", lone, figure="p50_ms"),
        own("retained", "1,000,000 retained", "None", retained, long, most_pairs=3),
        own("parked", "50,000 parked", "None", parked, fencepost),
        own("cluster", "Three brokers, fsync", "One broker", cluster, synced, most_pairs=3),
    ]


def build() -> None:
    run = partial(subprocess.run, check=True, cwd=HERE.parent, stdout=sys.stderr)
    cargo = ["cargo", "build", "--release", "--locked"]
    run([*cargo, "--package=fencepost", f"--target-dir={FENCEPOST.parents[1]}"])
    run(
        [
            *cargo,
            "--manifest-path=bench/bullmq-rust/Cargo.toml",
            f"--target-dir={BULLMQ.parents[1]}",
        ]
    )
    run([sys.executable, "-m", "venv", PYTHON.parents[1]])
    run([PYTHON, "-m", "pip", "install", "-q", "-r", "bench/requirements.txt", "./sdk/python"])


def spell(number: float) -> str:
    """Three digits are more than the runs agree on."""
    return f"{float(f'{number:.3g}'):,g}"


def report(measure: Measure, pairs: int) -> chart.Group:
    """Prints its row, and each run's figures to stderr."""
    ours, theirs = [], []
    for number in range(min(pairs, measure.most_pairs)):
        pair = measure.pair(number)
        for side, figures in zip(("Fencepost", measure.other), pair, strict=True):
            told = ", ".join(f"{name} {spell(value)}" for name, value in figures.items())
            print(f"{measure.name} {number + 1}, {side}: {told}", file=sys.stderr)
        ours.append(pair[0][measure.figure])
        theirs.append(pair[1][measure.figure])
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    cells = [measure.title, measure.other, spell(median(ours)), spell(median(theirs))]
    cells += [f"{median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    bars = [("Fencepost", median(ours)), (measure.other, median(theirs))]
    return chart.Group(measure.title, [(name, rate, spell(rate)) for name, rate in bars])


def main() -> None:
    known = {measure.name: measure for measure in measures()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--only", nargs="+", choices=known, help="these rows, and no chart")
    parser.add_argument("--built", action="store_true", help="use what the last run has built")
    args = parser.parse_args()
    if not args.only:
        servers.nats_program(), servers.redis_program(), servers.temporal_program()
    if not args.built:
        build()
    print("| Work | Against | Fencepost | The other | Ratio | Range |\n|---|---|---|---|---|---|")
    groups = {name: report(known[name], args.pairs) for name in args.only or known}
    if not args.only:
        drawn = chart.draw([group for name, group in groups.items() if known[name].is_charted])
        (HERE.parent / "docs" / "performance.svg").write_text(drawn)


if __name__ == "__main__":
    main()
