"""What the scale cases share: nodes, loads, sizes, and one large store."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import job
from broker import APOGEE, Broker, serve
from job import Job, Side

STORE_BYTES = 20 * 10**9
# A little under what a message of 1 KiB takes in the log, so that one run fills the store.
MESSAGE_BYTES = 1200
FLOOD = "send --producers 4 --in-flight 256"
NO_TARGET = ""


@dataclass(frozen=True)
class Row:
    case: str
    target: str
    measured: str


@dataclass(frozen=True)
class Rig:
    binary: Path
    flush: str
    scratch: Path
    is_quick: bool

    def size(self, full: int) -> int:
        return full // 100 if self.is_quick else full

    def seconds(self, full: int) -> int:
        return full // 5 if self.is_quick else full

    @contextmanager
    def empty_node(self) -> Iterator[Broker]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as directory:
            os.sync()
            with self.node_on(Path(directory) / "data") as node:
                yield node

    def store_node(self) -> AbstractContextManager[Broker]:
        """A node on the shared store, as the last case left it."""
        return self.node_on(self.scratch / "store")

    def node_on(self, data: Path, flags: Sequence[str] = ()) -> AbstractContextManager[Broker]:
        return serve(APOGEE, self.binary, self.flush, data, flags=flags)

    def fill_store(self, node: Broker, wanted_bytes: int = STORE_BYTES) -> None:
        while (missing := self.size(wanted_bytes) - self._log_bytes()) > 0:
            self.run(node, f"{FLOOD} --topic backlog --count {missing // MESSAGE_BYTES + 1}")
        node.settle()

    def stored(self) -> str:
        return f"{self._log_bytes() / 1e9:.2f} GB"

    def evict_store(self) -> None:
        """The kernel keeps dirty pages, hence the sync, and pages that a process has mapped."""
        os.sync()
        for path in (self.scratch / "store").glob("*/*"):
            try:
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            except FileNotFoundError:
                continue  # The node has merged or replaced it meanwhile.

    def start(self, node: Broker, arguments: str) -> AbstractContextManager[Job]:
        return job.start(self.binary, node, arguments)

    def run(self, node: Broker, arguments: str) -> dict[str, Side]:
        with self.start(node, arguments) as running:
            return running.finish()

    def ordinary_sends(
        self, node: Broker, seconds: int = 10, *, allow_errors: bool = False
    ) -> Side:
        """The steady load whose latency shows what a disturbance costs other clients."""
        duration = self.seconds(seconds)
        arguments = f"send --topic ordinary --rate {self.size(5000)} --duration {duration}s"
        with self.start(node, arguments) as running:
            return running.finish(allow_errors=allow_errors)["sent"]

    def _log_bytes(self) -> int:
        return sum(path.stat().st_size for path in (self.scratch / "store/log").glob("*.segment"))


def latency(side: Side) -> str:
    return f"p99 {side.p99_millis:,.2f} ms, max {side.max_millis:,.2f} ms"


def latency_against(side: Side, calm: Side) -> str:
    return f"{latency(side)}; p99 is {side.p99_millis / calm.p99_millis:.2f}x"
