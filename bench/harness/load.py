"""The loads, and one measured run of a load."""

import mmap
import os
import resource
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import job
import usage
from broker import Broker


@dataclass(frozen=True)
class Load:
    title: str
    arguments: str
    body_bytes: int = 1024
    # Of a load that reads: the sends that store what it reads.
    backlog: str | None = None

    @property
    def is_paced(self) -> bool:
        return "--rate" in self.arguments


PIPELINED = "send --producers 4 --in-flight 256"
BACKLOG = "--topic backlog"
LOADS = {
    "1x1": Load("send, 1 x 1", "send --producers 1 --in-flight 1"),
    "64x1": Load("send, 64 x 1", "send --producers 64 --in-flight 1"),
    "4x256": Load("send, 4 x 256", PIPELINED),
    "small": Load("send 128 B, 4 x 256", PIPELINED, 128),
    "large": Load("send 64 KiB, 4 x 16", "send --producers 4 --in-flight 16", 64 << 10),
    "live": Load("2,000 a second, send to receive", "send --rate 2000 --consumers 1"),
    "pull": Load("pull a backlog", f"pull {BACKLOG}", backlog=BACKLOG),
    "pop": Load("pop with ack", f"pop {BACKLOG}", backlog=BACKLOG),
    "fifo": Load(
        "FIFO pop with ack, 10,000 keys",
        "pop --topic keyed --ordered",
        backlog="--topic keyed --order-keys 10000",
    ),
}


@dataclass(frozen=True)
class Sample:
    rate: float
    broker_micros: float
    generator_micros: float
    errors: Counter[str]
    p99_micros: float
    anonymous_megabytes: float


@dataclass(frozen=True)
class Generator:
    binary: Path

    def fill_backlog(self, broker: Broker, backlog: str, messages: int) -> None:
        with job.start(self.binary, broker, f"send {backlog} --count {messages}") as running:
            running.finish(allow_errors=True)

    def apply(self, broker: Broker, load: Load, seconds: float, sends_max: int) -> Sample:
        """The bound on sends is one on disk space, and counts messages of 1 KiB."""
        arguments = f"{load.arguments} --duration {round(seconds * 1000)}ms"
        if load.backlog:
            arguments += f" --group bench-{time.time_ns()}"
        else:
            count = sends_max * 1024 // max(load.body_bytes, 1024)
            arguments += f" --size {load.body_bytes} --count {count}"
        broker_before, generator_before = broker.cpu_seconds(), children_cpu_seconds()
        with job.start(self.binary, broker, arguments) as running:
            anonymous = usage.peak(broker, running).anonymous_megabytes
            sides = running.finish(allow_errors=True)
        side = sides.get("received") or next(iter(sides.values()))
        generator_seconds = children_cpu_seconds() - generator_before
        broker.settle()
        return Sample(
            rate=side.rate,
            broker_micros=1e6 * (broker.cpu_seconds() - broker_before) / side.messages,
            generator_micros=1e6 * generator_seconds / side.messages,
            errors=sum((Counter(each.errors) for each in sides.values()), Counter[str]()),
            p99_micros=1e3 * side.p99_millis,
            anonymous_megabytes=anonymous,
        )


def level_machine(touched_bytes: int) -> None:
    """Leaves a run no writes from the last, and memory that a hypervisor has already backed."""
    os.sync()
    mmap.mmap(-1, touched_bytes, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
