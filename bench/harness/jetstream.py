"""NATS JetStream under its own `nats bench`, beside Apogee with async flush under ours."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from binary import ROOT
from broker import APOGEE, BenchError, Broker, free_ports, serve, stop
from comparison import FULL, STORED_BYTES, in_turn
from load import LOADS, Generator, level_machine

NATS = "NATS"
TOOL = ROOT / "target/nats-tool/nats"
TOOL_SOURCE = "github.com/nats-io/natscli/nats@v0.2.4"
# For each of our loads: clients, publishes awaited together, and messages for some seconds' run.
SHAPES = {"1x1": (1, 1, 60_000), "64x1": (64, 1, 256_000), "4x256": (4, 256, 512_000)}


def measure(binary: Path, scratch: Path) -> Iterator[tuple[str, str, float]]:
    if not TOOL.exists():
        environment = {**os.environ, "GOBIN": str(TOOL.parent)}
        subprocess.run(["go", "install", TOOL_SOURCE], env=environment, check=True)
    with _serve(scratch / NATS) as nats, serve(APOGEE, binary, "async", scratch / APOGEE) as ours:
        for name, shape in SHAPES.items():
            load = LOADS[name]
            for broker in in_turn([nats, ours], FULL.repeats):
                with broker.awake():
                    level_machine(FULL.run_sends_max * STORED_BYTES)
                    if broker is nats:
                        rate, micros = _publish(nats, *shape)
                    else:
                        limits = FULL.run_seconds, FULL.run_sends_max
                        sample = Generator(binary).apply(ours, load, *limits)
                        rate, micros = sample.rate, sample.broker_micros
                yield f"{load.title}, messages/s", broker.name, rate
                yield f"{load.title}, broker CPU µs/message", broker.name, micros


def _publish(nats: Broker, clients: int, batch: int, messages: int) -> tuple[float, float]:
    command = [str(TOOL), "--no-context", "-s", nats.name_server, "bench", "js", "pub", "orders"]
    command += ["--create", "--storage", "file", "--maxbytes", "10GB", "--size", "1024"]
    command += [f"--clients={clients}", f"--batch={batch}", f"--msgs={messages}", "--no-progress"]
    before = nats.cpu_seconds()
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    nats.settle()
    found = re.search(r"Pub stats: ([0-9,]+) msgs/sec", done.stdout)
    if done.returncode != 0 or not found:
        raise BenchError(f"nats bench:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
    return float(found[1].replace(",", "")), 1e6 * (nats.cpu_seconds() - before) / messages


@contextmanager
def _serve(data: Path) -> Iterator[Broker]:
    port, start = free_ports(1), time.monotonic()
    command = ["nats-server", "-js", "-sd", str(data), "-a", "127.0.0.1", "-p", str(port)]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL, process_group=0)
    try:
        while not _listens(port):
            if process.poll() is not None:
                raise BenchError("nats-server did not start")
            time.sleep(0.05)
        yield Broker(NATS, f"127.0.0.1:{port}", "", process.pid, time.monotonic() - start)
    finally:
        stop(process)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
