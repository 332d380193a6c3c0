"""The order of a run: start, warm up, then each load on each broker in turn."""

import math
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from broker import APACHE, Broker, serve
from load import LOADS, PULL, Generator, Load, level_machine
from table import Results

# About what a message of 1 KiB takes in a log and its indexes.
STORED_BYTES = 1400


@dataclass(frozen=True)
class Effort:
    repeats: int
    run_seconds: float
    run_sends_max: int
    backlog: int
    # Apache's cost per message falls for a minute, while its JIT compiles.
    apache_warm_seconds: float


FULL = Effort(5, run_seconds=4, run_sends_max=2_000_000, backlog=500_000, apache_warm_seconds=70)
QUICK = Effort(1, run_seconds=2, run_sends_max=500_000, backlog=50_000, apache_warm_seconds=4)


@dataclass(frozen=True)
class Comparison:
    programs: dict[str, Path]
    generator: Generator
    effort: Effort
    scratch: Path
    results: Results

    def run(self, flush: str, names: list[str]) -> None:
        """Each flush mode gets new brokers with empty directories."""
        sends = [LOADS[name] for name in names if LOADS[name] is not PULL]
        # Only a load at full speed warms a JVM.
        floods = [load for load in sends if load.cpu_target and not load.latency_target]
        floods = floods or [LOADS["64x1"]]
        with ExitStack() as stack:
            data = Path(
                stack.enter_context(tempfile.TemporaryDirectory("", "bench-", self.scratch))
            )
            brokers = []
            for name, program in self.programs.items():
                say(f"{name}, {flush} flush: starting")
                level_machine(self.effort.run_sends_max * STORED_BYTES)
                broker = stack.enter_context(serve(name, program, flush, data / name))
                with broker.awake():
                    time.sleep(1)
                    self.results.footprints[name].append(broker.footprint())
                    for load in floods:
                        self._warm(broker, load, share=1 / len(floods))
                brokers.append(broker)
            for name in names:
                if LOADS[name] is PULL:
                    self._prepare_backlogs(brokers, share=0.15)
                elif LOADS[name] not in floods:
                    self._rehearse(brokers, LOADS[name])
                self._measure(brokers, name, flush)

    def _warm(self, broker: Broker, load: Load, share: float) -> None:
        seconds = self.effort.apache_warm_seconds * share if broker.name == APACHE else 1
        say(f"{broker.name}: warming up for {seconds:.0f} s with {load.title}")
        self.generator.apply(broker, load, seconds, round(4 * self.effort.run_sends_max * share))

    def _rehearse(self, brokers: list[Broker], load: Load) -> None:
        """A new kind of load takes paths that the JIT has yet to compile."""
        for broker in brokers:
            with broker.awake():
                self._warm(broker, load, share=0.15 if "--consumers" in load.arguments else 0.05)

    def _prepare_backlogs(self, brokers: list[Broker], share: float) -> None:
        """Just before they are read: Apache serves older parts of its log in smaller pulls."""
        for broker in brokers:
            with broker.awake():
                say(f"{broker.name}: storing a backlog")
                self.generator.fill_backlog(broker, self.effort.backlog)
                broker.settle()
                self._warm(broker, PULL, share)

    def _measure(self, brokers: list[Broker], name: str, flush: str) -> None:
        load, effort = LOADS[name], self.effort
        samples = self.results.samples[name, flush]
        for broker in in_turn(brokers, effort.repeats):
            with broker.awake():
                # Twice what the last run stored leaves room for a faster one.
                last = samples[broker.name][-1].rate if samples[broker.name] else math.inf
                expected = 2 * last * effort.run_seconds * max(load.body_bytes / 1024, 1)
                level_machine(round(min(expected, effort.run_sends_max) * STORED_BYTES))
                sample = self.generator.apply(
                    broker, load, effort.run_seconds, effort.run_sends_max
                )
            samples[broker.name].append(sample)
            say(
                f"{broker.name}, {load.title}, {flush} flush: {sample.rate:,.0f}/s,"
                f" {sample.broker_micros:.2f} µs each, p99 {sample.p99_micros:,.0f} µs,"
                f" {sample.errors.total()} errors"
            )


def in_turn(brokers: list[Broker], repeats: int) -> Iterator[Broker]:
    """Swapping who goes first keeps a drifting machine from favouring either."""
    for repeat in range(repeats):
        yield from brokers[:: -1 if repeat % 2 else 1]


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr)
