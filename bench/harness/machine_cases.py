"""Scale cases on what a node makes of more cores, and of more time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import usage
from broker import BenchError, Broker
from comparison import FULL, STORED_BYTES, say
from load import level_machine
from rig import FLOOD, NO_TARGET, Rig, Row

SOAK_MINUTES = 120
# Retention has begun to delete by then.
SETTLING_MINUTES = 4
SOAK_FLAGS = ("--retention", "2m")
SOAK_LOADS = {
    "plain": "--topic plain --rate 1000 --consumers 2",
    "delayed": "--topic delayed --rate 200 --delay 2s --consumers 1 --size 200",
    "large": "--topic large --rate 4 --size 65536 --consumers 1",
}


def cores(rig: Rig) -> Iterator[Row]:
    """The generator needs some of the two cores too, so the node never has both whole."""
    first, second, *_ = sorted(os.sched_getaffinity(0))
    placements = {
        "one core for node and load": ([first], [first]),
        "a core each": ([first], [second]),
        "two cores for node and load": ([first, second], [first, second]),
    }
    rates: dict[str, list[float]] = {name: [] for name in placements}
    shares = []
    messages = rig.size(FULL.run_sends_max)
    for name in [*placements] * FULL.repeats:
        for_node, for_load = placements[name]
        with ExitStack() as stack:
            with _pinned(for_node):
                node = stack.enter_context(rig.empty_node())
            level_machine(messages * STORED_BYTES)
            with _pinned(for_load):
                rates[name].append(rig.run(node, f"{FLOOD} --count {messages}")["sent"].rate)
            if name == "a core each":
                node.settle()
                shares.append([it / node.cpu_seconds() for it in _ordering_seconds(node)])
    for name, measured in rates.items():
        yield Row(f"Pipelined sends, {name}", NO_TARGET, f"{median(measured):,.0f}/s")
    decide, write = map(median, zip(*shares, strict=True))
    parts = f"{decide + write:.0%}: {decide:.0%} to decide, {write:.0%} to write"
    yield Row("The serial share of a send's CPU", "15%", parts)


@contextmanager
def _pinned(processors: Sequence[int]) -> Iterator[None]:
    """Processes that are started meanwhile inherit it."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, processors)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _ordering_seconds(node: Broker) -> list[float]:
    with urlopen(f"http://{node.http_address}/metrics") as page:
        lines = page.read().decode().splitlines()
    return [float(it.split()[-1]) for it in lines if it.startswith("apogee_ordering_seconds_total")]


@dataclass(frozen=True)
class Minute:
    heap_megabytes: float
    descriptors: int
    disk_megabytes: float
    send_p99_millis: float
    receive_p99_millis: float
    messages: int


def soak(rig: Rig) -> Iterator[Row]:
    minutes = []
    data = rig.scratch / "soak"
    with rig.node_on(data, SOAK_FLAGS) as node:
        for _ in range(SOAK_MINUTES):
            minutes.append(_soak_minute(rig, node, data))
            say(str(minutes[-1]))
    if (
        not rig.is_quick
        and minutes[-1].disk_megabytes > 2 * minutes[SETTLING_MINUTES].disk_megabytes
    ):
        raise BenchError("retention did not keep up")
    total = sum(minute.messages for minute in minutes)
    yield Row(f"Soak: {SOAK_MINUTES} minutes", "no error", f"{total:,} sent, and all received")
    for start in (SETTLING_MINUTES, (SETTLING_MINUTES + SOAK_MINUTES - 5) // 2, SOAK_MINUTES - 5):
        span = minutes[start : start + 5]
        yield Row(
            f"Soak: minutes {start + 1} to {start + 5}",
            "flat",
            f"heap at most {max(it.heap_megabytes for it in span):,.0f} MB,"
            f" {max(it.descriptors for it in span)} descriptors,"
            f" {max(it.disk_megabytes for it in span):,.0f} MB on disk;"
            f" p99 {median(it.send_p99_millis for it in span):.2f} ms to send"
            f" and {median(it.receive_p99_millis for it in span):.2f} ms to receive",
        )


def _soak_minute(rig: Rig, node: Broker, data: Path) -> Minute:
    seconds = 1 if rig.is_quick else 58
    with ExitStack() as stack:
        jobs = {
            name: stack.enter_context(rig.start(node, f"send {load} --duration {seconds}s"))
            for name, load in SOAK_LOADS.items()
        }
        peak = usage.peak(node, jobs["plain"])
        reports = {name: job.finish() for name, job in jobs.items()}
    return Minute(
        peak.anonymous_megabytes,
        peak.descriptors,
        usage.disk_megabytes(data),
        reports["plain"]["sent"].p99_millis,
        reports["plain"]["received"].p99_millis,
        sum(report["sent"].messages for report in reports.values()),
    )
