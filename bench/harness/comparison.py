"""The order of a run: start, warm up, then each load on each broker in turn."""

import math
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from broker import APACHE, APOGEE, Broker
from load import LOADS, Generator, Load, level_machine
from setups import Setup
from table import Results

# About what a message of 1 KiB takes in a log and its indexes.
STORED_BYTES = 1400
FLOODS = ("1x1", "64x1", "4x256")


@dataclass(frozen=True)
class Effort:
    repeats: int
    run_seconds: float
    run_sends_max: int
    backlog: int
    # Apache's cost per message falls for a minute, while its JIT compiles.
    apache_warm_seconds: float


FULL = Effort(5, run_seconds=3, run_sends_max=1_200_000, backlog=500_000, apache_warm_seconds=70)
QUICK = Effort(1, run_seconds=2, run_sends_max=500_000, backlog=50_000, apache_warm_seconds=4)


@dataclass(frozen=True)
class Comparison:
    setup: Setup
    programs: dict[str, Path]
    generator: Generator
    effort: Effort
    results: Results

    @property
    def sends_max(self) -> int:
        return self.effort.run_sends_max // self.setup.copies

    def run(self, names: list[str], scratch: Path) -> None:
        """Each set-up gets new brokers with empty directories."""
        setup = self.setup
        # Only a load at full speed warms a JVM.
        floods = [LOADS[name] for name in names if name in FLOODS] or [LOADS["64x1"]]
        with ExitStack() as stack:
            data = Path(stack.enter_context(tempfile.TemporaryDirectory("", "bench-", scratch)))
            starts = {
                name: setup.serve(name, program, setup.flush, data / name)
                for name, program in self.programs.items()
            }
            if APOGEE in starts and any(setup.targets[name].yardstick for name in names):
                starts[setup.yardstick] = setup.serve_yardstick(setup.flush, data / "yardstick")
            brokers = []
            for name, start in starts.items():
                say(f"{name}, {setup.title}: starting")
                level_machine(self.effort.run_sends_max * STORED_BYTES)
                brokers.append(broker := replace(stack.enter_context(start), name=name))
                with broker.awake():
                    if setup.copies == 1:
                        time.sleep(1)
                        self.results.footprints[name].append(broker.footprint())
                    for load in floods:
                        self._warm(broker, load, share=1 / len(floods))
            stored: set[str | None] = {None}
            for name in names:
                load, has_yardstick = LOADS[name], setup.targets[name].yardstick
                rivals = [it for it in brokers if has_yardstick or it.name != setup.yardstick]
                if load not in floods:
                    self._rehearse(rivals, load, None if load.backlog in stored else load.backlog)
                    stored.add(load.backlog)
                self._measure(rivals, name)

    def _warm(self, broker: Broker, load: Load, share: float) -> None:
        seconds = self.effort.apache_warm_seconds * share if broker.name == APACHE else 1
        say(f"{broker.name}: warming up for {seconds:.0f} s with {load.title}")
        end = time.monotonic() + seconds
        self.generator.apply(broker, load, seconds, round(4 * self.sends_max * share))
        # A pop ends with its backlog.
        while load.backlog and (left := end - time.monotonic()) > 1:
            self.generator.apply(broker, load, left, 0)

    def _rehearse(self, brokers: list[Broker], load: Load, backlog: str | None) -> None:
        """A new kind of load takes paths that the JIT has yet to compile. A backlog is stored only
        now, since Apache serves older parts of its log in smaller pulls."""
        for broker in brokers:
            with broker.awake():
                if backlog:
                    self.generator.fill_backlog(broker, backlog, self.effort.backlog)
                    broker.settle()
                self._warm(broker, load, share=0.6 if load.backlog else 0.1)

    def _measure(self, brokers: list[Broker], name: str) -> None:
        load, effort = LOADS[name], self.effort
        samples = self.results.add(self.setup, name)
        for broker in in_turn(brokers, effort.repeats):
            with broker.awake():
                # Twice what the last run stored leaves room for a faster one.
                last = samples[broker.name][-1].rate if samples[broker.name] else math.inf
                expected = 2 * last * effort.run_seconds * max(load.body_bytes / 1024, 1)
                copies = 1 if load.backlog else self.setup.copies * min(expected, self.sends_max)
                level_machine(round(copies * STORED_BYTES))
                sample = self.generator.apply(broker, load, effort.run_seconds, self.sends_max)
            samples[broker.name].append(sample)
            say(
                f"{broker.name}, {load.title}, {self.setup.title}: {sample.rate:,.0f}/s,"
                f" {sample.broker_micros:.2f} µs each, p99 {sample.p99_micros:,.0f} µs,"
                f" {sample.errors.total()} errors"
            )


def in_turn(brokers: list[Broker], repeats: int) -> Iterator[Broker]:
    """Swapping who goes first keeps a drifting machine from favouring either."""
    for repeat in range(repeats):
        yield from brokers[:: -1 if repeat % 2 else 1]


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr)
