"""The loads with their targets, and one measured run of a load."""

import json
import mmap
import os
import resource
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from broker import BenchError, Broker


@dataclass(frozen=True)
class Load:
    title: str
    arguments: str
    # By flush mode, the least multiple of Apache's rate. Other modes are not run.
    rate_targets: dict[str, int]
    # Apogee should need at most one part in this many of Apache's CPU time.
    cpu_target: int


LOADS = {
    "64x1": Load("send, 64 x 1", "send --producers 64 --in-flight 1", {"async": 3, "sync": 2}, 4),
    "4x256": Load(
        "send, 4 x 256", "send --producers 4 --in-flight 256", {"async": 8, "sync": 5}, 10
    ),
    "pull": Load("pull a backlog", "pull --topic backlog", {"async": 2}, 3),
}
PULL = LOADS["pull"]


@dataclass(frozen=True)
class Sample:
    rate: float
    broker_micros: float
    generator_micros: float
    errors: Counter[str]


@dataclass(frozen=True)
class Generator:
    binary: Path

    def fill_backlog(self, broker: Broker, messages: int) -> None:
        self._run(broker, f"send --topic backlog --count {messages}")

    def apply(self, broker: Broker, load: Load, seconds: float, sends_max: int) -> Sample:
        """The bound on sends is one on disk space."""
        limits = f"--duration {round(seconds * 1000)}ms"
        if load is not PULL:
            limits += f" --count {sends_max}"
        broker_before, generator_before = broker.cpu_seconds(), _children_cpu_seconds()
        (result,) = json.loads(self._run(broker, f"{load.arguments} {limits}")).values()
        generator_seconds = _children_cpu_seconds() - generator_before
        broker.settle()
        return Sample(
            rate=result["messages_per_second"],
            broker_micros=1e6 * (broker.cpu_seconds() - broker_before) / result["messages"],
            generator_micros=1e6 * generator_seconds / result["messages"],
            errors=Counter(result["errors"]),
        )

    def _run(self, broker: Broker, arguments: str) -> str:
        command = [str(self.binary), "-n", broker.name_server, "bench", *arguments.split()]
        command += ["--json", "--stall-timeout", "60s"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise BenchError(f"{broker.name}, {arguments}:\n{done.stdout}{done.stderr[-2000:]}")
        return done.stdout


def level_machine(touched_bytes: int) -> None:
    """Leaves a run no writes from the last, and memory that a hypervisor has already backed."""
    os.sync()
    mmap.mmap(-1, touched_bytes, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
