"""Measures the CPU that a message costs over gRPC, on Apogee and on Apache's proxy and broker."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from binary import ROOT, find_or_build
from broker import APACHE, APOGEE, BenchError, Broker, serve
from table import ABSENT, markdown

NAME = "bench"
QUEUES = 16
TITLES = ["send", "receive with ack"]
CPU_TARGET = 20


@dataclass(frozen=True)
class Effort:
    warm_up_seconds: dict[str, int]
    rounds: int
    send_seconds: int


FULL = Effort({APACHE: 70, APOGEE: 1}, rounds=3, send_seconds=4)
QUICK = Effort({APACHE: 0, APOGEE: 0}, rounds=1, send_seconds=1)


@dataclass(frozen=True)
class Sample:
    messages: int
    rate: float
    micros: float


class Generator:
    """The official Go SDK, without TLS."""

    def __init__(self, scratch: Path) -> None:
        self.program = scratch / "load"
        self.environment = os.environ | {
            "rocketmq.client.enableSsl": "false",
            "rocketmq.client.logRoot": str(scratch),
        }
        build = ["go", "build", "-o", str(self.program), "./load"]
        subprocess.run(build, cwd=ROOT / "interop/grpc/go", check=True)

    def round(self, broker: Broker, seconds: int) -> list[Sample]:
        """Sends for a while, and then receives all that was sent."""
        sent = self._run(broker, "send", seconds)
        return [sent, self._run(broker, "receive", sent.messages)]

    def _run(self, broker: Broker, load: str, amount: int) -> Sample:
        before = broker.cpu_seconds()
        command = [str(self.program), broker.grpc_endpoint, NAME, load, str(amount)]
        messages, seconds = subprocess.check_output(command, env=self.environment).split()
        broker.settle()
        micros = (broker.cpu_seconds() - before) * 1e6 / int(messages)
        return Sample(int(messages), int(messages) / float(seconds), micros)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/grpc",
        description=__doc__,
        epilog="APOGEE_BIN names a binary to use instead of building one.",
    )
    parser.add_argument("--broker", choices=["apogee", "apache"], help="only this broker")
    parser.add_argument("--flush", choices=["async", "sync"], default="async", help="for both")
    parser.add_argument("--quick", action="store_true", help="one short round, with no warm-up")
    parser.add_argument(
        "--data", type=Path, default=ROOT / "target", help="where to keep the brokers' files"
    )
    return parser.parse_args()


def compare(options: argparse.Namespace, stack: ExitStack) -> dict[str, list[list[Sample]]]:
    """Each broker's rounds. The brokers take turns, since a machine's speed drifts."""
    effort = QUICK if options.quick else FULL
    options.data.mkdir(parents=True, exist_ok=True)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.data))).resolve()
    generator = Generator(scratch)
    programs = {APACHE: ROOT / "interop/apache", APOGEE: find_or_build()}
    brokers = []
    for name in (name for name in programs if options.broker in (None, name.lower())):
        if name == APACHE:
            subprocess.run([programs[name], "install"], check=True)
        node = serve(name, programs[name], options.flush, scratch / name, proxy=True)
        brokers.append(broker := stack.enter_context(node))
        with broker.awake():
            create = [str(ROOT / "interop/grpc/create"), broker.name_server.rpartition(":")[2]]
            subprocess.run([*create, NAME, "NORMAL", "--queues", str(QUEUES)], check=True)
            warm = time.monotonic() + effort.warm_up_seconds[name]
            while time.monotonic() < warm:
                generator.round(broker, effort.send_seconds)
    rounds: dict[str, list[list[Sample]]] = {broker.name: [] for broker in brokers}
    for broker in brokers * effort.rounds:
        with broker.awake():
            rounds[broker.name].append(samples := generator.round(broker, effort.send_seconds))
        print(broker.name, *(f"{sample.micros:.1f} µs" for sample in samples), file=sys.stderr)
    return rounds


def render(rounds: dict[str, list[list[Sample]]], flush: str) -> str:
    rows = [["Load", "Measure", APOGEE, APACHE, "Ratio", "Target", "Met"]]
    for number, title in enumerate(TITLES):
        sides = [[each[number] for each in rounds.get(name, [])] for name in (APOGEE, APACHE)]
        costs = [median(sample.micros for sample in side) if side else 0 for side in sides]
        rates = [median(sample.rate for sample in side) if side else 0 for side in sides]
        verdict = [ABSENT, f"1/{CPU_TARGET}", ABSENT]
        if all(costs):
            ratio = costs[1] / costs[0]
            verdict = [f"1/{ratio:.2f}", f"1/{CPU_TARGET}", "yes" if ratio >= CPU_TARGET else "no"]
        cells = [f"{cost:.1f}" if cost else ABSENT for cost in costs]
        rows.append([f"{title}, {flush} flush", "broker CPU, µs/message", *cells, *verdict])
        cells = [f"{rate:,.0f}" if rate else ABSENT for rate in rates]
        rows.append(["", "messages/s", *cells, "", "", ""])
    return markdown(rows)


def main() -> None:
    options = parse_options()
    # The brokers are in process groups of their own, so only unwinding stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            print(render(compare(options, stack), options.flush))
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench/grpc: {error}")
    except KeyboardInterrupt:
        sys.exit("bench/grpc: interrupted")
    if options.quick:
        print("\nA quick run: Apache was not warmed up, so the ratios flatter Apogee.")


main()
