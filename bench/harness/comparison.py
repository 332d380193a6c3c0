"""The order of a run: start, warm up, then each load on each broker in turn."""

import sys
import tempfile
import time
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


FULL = Effort(3, run_seconds=6, run_sends_max=2_000_000, backlog=500_000, apache_warm_seconds=70)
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
        with ExitStack() as stack:
            data = Path(
                stack.enter_context(tempfile.TemporaryDirectory("", "bench-", self.scratch))
            )
            brokers = []
            for name, program in self.programs.items():
                _say(f"{name}, {flush} flush: starting")
                level_machine(self.effort.run_sends_max * STORED_BYTES)
                broker = stack.enter_context(serve(name, program, flush, data / name))
                with broker.awake():
                    time.sleep(1)
                    self.results.footprints[name].append(broker.footprint())
                    for load in sends:
                        self._warm(broker, load, share=1 / len(sends))
                brokers.append(broker)
            for name in names:
                if LOADS[name] is PULL:
                    self._prepare_backlogs(brokers, share=0.15 if sends else 1)
                self._measure(brokers, name, flush)

    def _warm(self, broker: Broker, load: Load, share: float) -> None:
        seconds = self.effort.apache_warm_seconds * share if broker.name == APACHE else 1
        _say(f"{broker.name}: warming up for {seconds:.0f} s with {load.title}")
        self.generator.apply(broker, load, seconds, round(4 * self.effort.run_sends_max * share))

    def _prepare_backlogs(self, brokers: list[Broker], share: float) -> None:
        """Just before they are read: Apache serves older parts of its log in smaller pulls."""
        for broker in brokers:
            with broker.awake():
                _say(f"{broker.name}: storing a backlog")
                self.generator.fill_backlog(broker, self.effort.backlog)
                broker.settle()
                self._warm(broker, PULL, share)

    def _measure(self, brokers: list[Broker], name: str, flush: str) -> None:
        load, effort = LOADS[name], self.effort
        for repeat in range(effort.repeats):
            # Swapping who goes first keeps a drifting machine from favouring either.
            for broker in brokers[:: -1 if repeat % 2 else 1]:
                with broker.awake():
                    broker.settle()
                    level_machine(effort.run_sends_max * STORED_BYTES)
                    sample = self.generator.apply(
                        broker, load, effort.run_seconds, effort.run_sends_max
                    )
                self.results.samples[name, flush][broker.name].append(sample)
                _say(
                    f"{broker.name}, {load.title}, {flush} flush: {sample.rate:,.0f}/s,"
                    f" {sample.broker_micros:.2f} µs each, {sample.errors.total()} errors"
                )


def _say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr)
