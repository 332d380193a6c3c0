"""What a node's process takes from the machine, as /proc tells it."""

import time
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from broker import Broker
from job import Job

SAMPLE_SECONDS = 0.2


@dataclass(frozen=True)
class Usage:
    resident_megabytes: float
    anonymous_megabytes: float
    descriptors: int


def current(node: Broker) -> Usage:
    resident, anonymous = (_field(node, "status", key) * 1024 / 1e6 for key in ("VmRSS", "RssAnon"))
    return Usage(resident, anonymous, len(list(Path(f"/proc/{node.group_id}/fd").iterdir())))


def peak(node: Broker, job: Job) -> Usage:
    """The highest sample of each figure, from now until the job ends."""
    samples = [current(node)]
    while job.is_running():
        time.sleep(SAMPLE_SECONDS)
        samples.append(current(node))
    return Usage(*map(max, zip(*map(astuple, samples), strict=True)))


def disk_read_megabytes(node: Broker) -> float:
    """Since its start. Reads that the page cache served do not count."""
    return _field(node, "io", "read_bytes") / 1e6


def disk_megabytes(data: Path) -> float:
    total = 0
    for path in data.glob("*/*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total / 1e6


def _field(node: Broker, file: str, key: str) -> int:
    lines = Path(f"/proc/{node.group_id}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))
