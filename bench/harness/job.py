"""One `apogee bench` process, running in the background."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from broker import BenchError, Broker


@dataclass(frozen=True)
class Side:
    """One row of the generator's report."""

    messages: int
    seconds: float
    rate: float
    p99_millis: float
    max_millis: float
    errors: dict[str, int]


@dataclass(frozen=True)
class Job:
    arguments: str
    process: subprocess.Popen[str]
    progress: IO[str]

    def is_running(self) -> bool:
        return self.process.poll() is None

    def await_progress(self) -> None:
        """Returns once the load has run for a second, or has ended."""
        while self.is_running() and os.fstat(self.progress.fileno()).st_size == 0:
            time.sleep(0.1)

    def finish(self, *, allow_errors: bool = False) -> dict[str, Side]:
        """A figure from a run with errors would not mean what its row says."""
        output, _ = self.process.communicate()
        report = json.loads(output) if self.process.returncode == 0 else {}
        if not report or (not allow_errors and any(side["errors"] for side in report.values())):
            self.progress.seek(0)
            raise BenchError(f"{self.arguments}:\n{output}{self.progress.read()[-2000:]}")
        return {
            name: Side(
                side["messages"],
                side["seconds"],
                side["messages_per_second"],
                side["latency_micros"]["p99"] / 1e3,
                side["latency_micros"]["max"] / 1e3,
                side["errors"],
            )
            for name, side in report.items()
        }


@contextmanager
def start(binary: Path, node: Broker, arguments: str) -> Iterator[Job]:
    """Ends the process with the block, if it is still running."""
    command = [str(binary), "-n", node.name_server, *node.client_flags, "bench"]
    command += [*arguments.split(), "-o", "json", "--stall-timeout", "60s"]
    with (
        tempfile.TemporaryFile("w+") as progress,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=progress, text=True) as process,
    ):
        try:
            yield Job(arguments, process, progress)
        finally:
            process.kill()
