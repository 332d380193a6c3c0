"""A broker and its name server as a group of processes: start, pause, measure and stop."""

import os
import random
import select
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

APOGEE, APACHE, FLOOR = "Apogee", "Apache", "the floor"
START_SECONDS_MAX = 180
STOP_SECONDS_MAX = 30
# From the name server's port.
HTTP_OFFSET = 8


class BenchError(Exception):
    """The measurement cannot go on."""


@dataclass(frozen=True)
class Footprint:
    ready_seconds: float
    resident_bytes: int
    anonymous_bytes: int


@dataclass(frozen=True)
class Broker:
    name: str
    name_server: str
    grpc_endpoint: str
    group_id: int
    ready_seconds: float
    # Credentials and TLS, as flags of the generator.
    client_flags: tuple[str, ...] = ()
    may_pause: bool = True

    @property
    def http_address(self) -> str:
        host, port = self.name_server.split(":")
        return f"{host}:{int(port) + HTTP_OFFSET}"

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Outside this block the broker is paused, so that it takes no time from the other."""
        os.killpg(self.group_id, signal.SIGCONT)
        try:
            yield
        finally:
            if self.may_pause:
                os.killpg(self.group_id, signal.SIGSTOP)

    def cpu_seconds(self) -> float:
        """User and system time of all threads, from each process's own clock."""
        return sum(time.clock_gettime(_cpu_clock(int(path.name))) for path, _ in self._processes())

    def settle(self) -> None:
        """Waits for work that outlasts the replies, such as building indexes and flushing."""
        time.sleep(0.3)
        for _ in range(20):
            before = self.cpu_seconds()
            time.sleep(0.25)
            if self.cpu_seconds() - before < 0.05:
                return

    def footprint(self) -> Footprint:
        statuses = [(directory / "status").read_text() for directory, _ in self._processes()]
        lines = [line.split() for status in statuses for line in status.splitlines()]
        resident, anonymous = (
            1024 * sum(int(line[1]) for line in lines if line[:1] == [key])
            for key in ("VmRSS:", "RssAnon:")
        )
        return Footprint(self.ready_seconds, resident, anonymous)

    def _processes(self) -> Iterator[tuple[Path, list[str]]]:
        """Each member's directory in /proc, and the fields of its stat after the command name."""
        for directory in Path("/proc").glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                stat = (directory / "stat").read_text(errors="replace").rpartition(")")[2].split()
                if int(stat[2]) == self.group_id:
                    yield directory, stat


@contextmanager
def serve(
    name: str,
    program: Path,
    flush: str,
    data: Path,
    *,
    proxy: bool = False,
    flags: Sequence[str] = (),
) -> Iterator[Broker]:
    """Both brokers' `serve` commands take the same flags and print the same words when ready."""
    port = free_ports(9)
    command = [str(program), "serve", "--data", str(data), "--flush", flush, *flags]
    command += ["--namesrv-port", str(port), "--broker-port", str(port + 4)]
    if name == APOGEE or proxy:
        command += ["--grpc-port", str(port + 7)]
    if name == APOGEE:
        command += ["--http-port", str(port + HTTP_OFFSET)]
    log = data.with_suffix(".log")
    with log.open("wb") as errors:
        start = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, process_group=0)
    try:
        if not _await_boot(process):
            raise BenchError(f"{name} did not start:\n{log.read_text()[-2000:]}")
        name_server, grpc_endpoint = (f"127.0.0.1:{number}" for number in (port, port + 7))
        yield Broker(name, name_server, grpc_endpoint, process.pid, time.monotonic() - start)
    finally:
        stop(process)


def _cpu_clock(process_id: int) -> int:
    """What `clock_getcpuclockid` gives on Linux. The ticks in /proc are too coarse."""
    return ~process_id << 3 | 2


def _await_boot(process: subprocess.Popen[bytes]) -> bool:
    assert process.stdout is not None
    output = b""
    while b"boot success" not in output:
        ready, _, _ = select.select([process.stdout], [], [], START_SECONDS_MAX)
        if not ready or not (more := os.read(process.stdout.fileno(), 4096)):
            return False
        output += more
    return True


def stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGCONT)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS_MAX)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def free_ports(count: int) -> int:
    """The first of a run of ports, below those that the kernel gives to outgoing connections."""
    for first in random.sample(range(20000, 32000), 100):
        if _are_free(range(first, first + count)):
            return first
    raise BenchError("found no free ports")


def _are_free(ports: Sequence[int]) -> bool:
    with ExitStack() as sockets, suppress(OSError):
        for port in ports:
            sockets.enter_context(socket.socket()).bind(("127.0.0.1", port))
        return True
    return False
