"""Measures a group of three beside Apache's synchronous master with two replicas."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from binary import ROOT, find_or_build
from broker import APACHE, APOGEE, BenchError, Broker, free_ports
from load import LOADS, Generator, Sample, level_machine
from table import markdown

NODES = (1, 2, 3)
PORTS_PER_NODE = 6
SENDS = [LOADS["64x1"], LOADS["4x256"]]
RATE_TARGET = 3
FAILOVER_SECONDS_MAX = 3
REPEATS = 3
RUN_SECONDS = 5
RUN_SENDS_MAX = 500_000
# Three copies of about 1,400 bytes.
STORED_BYTES = 4200
APACHE_WARM_SECONDS = 70
START_SECONDS_MAX = 180
KILLS = 9


@dataclass
class Group:
    """Three nodes in one process group, so that their CPU time counts together."""

    commands: dict[int, list[str]]
    data: Path
    first_port: int
    keeper: subprocess.Popen[bytes]
    processes: dict[int, subprocess.Popen[bytes]]

    def name_server(self, node: int) -> str:
        return f"127.0.0.1:{self.first_port + PORTS_PER_NODE * node}"

    def start(self, node: int) -> None:
        with self._log(node).open("wb") as log:
            self.processes[node] = subprocess.Popen(
                self.commands[node], stdout=log, stderr=log, process_group=self.keeper.pid
            )

    def await_boot(self, node: int) -> None:
        deadline = time.monotonic() + START_SECONDS_MAX
        while "boot success" not in (log := self._log(node).read_text()):
            if self.processes[node].poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"node {node} did not start:\n{log[-2000:]}")
            time.sleep(0.05)

    def _log(self, node: int) -> Path:
        return self.data / f"{node}.log"


def _apogee_flags(first_port: int, node: int) -> list[str]:
    peers = ",".join(f"{it}=127.0.0.1:{first_port + PORTS_PER_NODE * it + 4}" for it in NODES)
    return f"--node-id {node} --peers {peers} --grpc-port 0 --http-port 0".split()


def _apache_flags(first_port: int, node: int) -> list[str]:
    """Like a majority of three: the master waits for one of its two replicas."""
    if node == 1:
        settings = ["brokerRole=SYNC_MASTER", "totalReplicas=3", "inSyncReplicas=2"]
        return [word for setting in settings for word in ("--set", setting)]
    role = f"--role broker --namesrv 127.0.0.1:{first_port + PORTS_PER_NODE}"
    return f"{role} --set brokerRole=SLAVE --set brokerId={node}".split()


@contextmanager
def _serve(name: str, program: Path, flush: str, data: Path) -> Iterator[Group]:
    first_port, commands = free_ports(4 * PORTS_PER_NODE), {}
    for node in NODES:
        port = first_port + PORTS_PER_NODE * node
        commands[node] = [str(program), "serve", "--data", str(data / str(node)), "--flush", flush]
        commands[node] += ["--namesrv-port", str(port), "--broker-port", str(port + 3)]
        commands[node] += (_apache_flags if name == APACHE else _apogee_flags)(first_port, node)
    data.mkdir()
    with subprocess.Popen(["sleep", "3600"], process_group=0) as keeper:
        group = Group(commands, data, first_port, keeper, {})
        try:
            for node in NODES:
                group.start(node)
                # Apache's replicas look for their master when they register.
                if name == APACHE:
                    group.await_boot(node)
            for node in NODES:
                group.await_boot(node)
            yield group
        finally:
            with suppress(ProcessLookupError):
                os.killpg(keeper.pid, signal.SIGKILL)
            for process in group.processes.values():
                process.wait()


def _compare(binary: Path, flush: str, data: Path) -> Iterator[list[str]]:
    """Neither side is paused for the other, since Apache's replicas would lose their master."""
    generator, brokers = Generator(binary), []
    with ExitStack() as stack:
        for name, program in ((APACHE, ROOT / "interop/apache"), (APOGEE, binary)):
            group = stack.enter_context(_serve(name, program, flush, data / name))
            broker = Broker(name, group.name_server(1), "", group.keeper.pid, 0)
            brokers.append(broker)
            time.sleep(6 if name == APACHE else 1)
            for load in SENDS:
                seconds = APACHE_WARM_SECONDS / len(SENDS) if name == APACHE else 1
                generator.apply(broker, load, seconds, 2 * RUN_SENDS_MAX)
        for load in SENDS:
            samples: dict[str, list[Sample]] = {APOGEE: [], APACHE: []}
            for repeat in range(REPEATS):
                for broker in brokers[:: -1 if repeat % 2 else 1]:
                    level_machine(RUN_SENDS_MAX * STORED_BYTES)
                    sample = generator.apply(broker, load, RUN_SECONDS, RUN_SENDS_MAX)
                    samples[broker.name].append(sample)
                    print(broker.name, load.title, flush, sample, file=sys.stderr)
            ours, theirs = (median(it.rate for it in runs) for runs in samples.values())
            title, ratio = f"{load.title}, {flush} flush", f"{ours / theirs:.1f}x"
            yield [title, "messages/s", f"{ours:,.0f}", f"{theirs:,.0f}", ratio, f"{RATE_TARGET}x"]
            ours, theirs = (median(it.broker_micros for it in runs) for runs in samples.values())
            costs = [f"{ours:.1f}", f"{theirs:.1f}", f"1/{theirs / ours:.1f}"]
            yield ["", "CPU of all three, µs/message", *costs, ""]
            errors = [sum(it.errors.total() for it in runs) for runs in samples.values()]
            if any(errors):
                yield ["", "errors, in all runs", *map(str, errors), "", ""]


def _fail_over(binary: Path, data: Path) -> list[str]:
    """From the signal until a new process has had a send acknowledged through a survivor."""

    def run(node: int, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(binary), "-n", group.name_server(node), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    waits = []
    with _serve(APOGEE, binary, "sync", data / "failover") as group:
        for _ in range(KILLS):
            time.sleep(2)
            run(1, "produce", "failover", "before").check_returncode()
            members = map(json.loads, run(1, "-o", "json", "cluster", "status").stdout.splitlines())
            leader = next(member["node_id"] for member in members if member["role"] == "leader")
            killed = time.monotonic()
            group.processes[leader].kill()
            while run(leader % len(NODES) + 1, "produce", "failover", "after").returncode != 0:
                if time.monotonic() - killed > START_SECONDS_MAX:
                    raise BenchError("no new leader took a send")
            waits.append(time.monotonic() - killed)
            group.processes[leader].wait()
            group.start(leader)
            group.await_boot(leader)
    measured = f"{median(waits):.2f}, at most {max(waits):.2f}"
    target = f"under {FAILOVER_SECONDS_MAX}"
    return ["`kill -9` of the leader", "seconds to the next send", measured, "", "", target]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/replicas", description=__doc__)
    parser.add_argument("--case", choices=["async", "sync", "failover"], action="append")
    parser.add_argument("--data", type=Path, default=ROOT / "target", help="where to keep files")
    options = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    rows = [["Load", "Measure", APOGEE, APACHE, "Ratio", "Target"]]
    try:
        binary = find_or_build()
        options.data.mkdir(parents=True, exist_ok=True)
        for case in options.case or ["async", "sync", "failover"]:
            with tempfile.TemporaryDirectory("", "bench-", options.data) as data:
                if case == "failover":
                    rows.append(_fail_over(binary, Path(data)))
                else:
                    rows += _compare(binary, case, Path(data))
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench/replicas: {error}")
    except KeyboardInterrupt:
        sys.exit("bench/replicas: interrupted")
    print(markdown(rows))


main()
