"""Scale cases with many topics, many clients, or one that misbehaves."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import usage
from broker import BenchError
from load import level_machine
from rig import FLOOD, MESSAGE_BYTES, Rig, Row, latency

QUEUES_PER_TOPIC = 10


def topics(rig: Rig) -> Iterator[Row]:
    count = rig.size(100_000)
    # Two for each queue.
    sends = 2 * count * QUEUES_PER_TOPIC
    flood = f"{FLOOD} --count {sends}"
    with rig.empty_node() as node:
        level_machine(sends * MESSAGE_BYTES)
        narrow = rig.run(node, f"{flood} --topic narrow")["sent"]
        node.settle()
        shape = f"--topic wide --queues {QUEUES_PER_TOPIC}"
        created = rig.run(node, f"topics {shape} --count {count}")
        node.settle()
        level_machine(sends * MESSAGE_BYTES)
        with rig.start(node, f"{flood} {shape} --topics {count}") as job:
            highest = usage.peak(node, job)
            wide = job.finish()["sent"]
    case = f"{count:,} topics, {count * QUEUES_PER_TOPIC:,} queues"
    tenths = f"{created['first'].seconds:.2f} s, {created['last'].seconds:.2f} s"
    yield Row(f"{case}: creating the first and last tenth", "flat", tenths)
    yield Row(f"{case}: peak resident", "under 1 GB", f"{highest.resident_megabytes:,.1f} MB")
    yield Row(f"{case}: peak descriptors", "under 1,000", f"{highest.descriptors:,}")
    rates = f"{wide.rate / narrow.rate:.0%}: {wide.rate:,.0f}/s against {narrow.rate:,.0f}/s"
    yield Row(f"{case}: sends against 16 queues", "70% or more", rates)


def connections(rig: Rig) -> Iterator[Row]:
    count = rig.size(10_000)
    arguments = f"hold --connections {count} --duration {rig.seconds(5)}s"
    with rig.empty_node() as node, rig.start(node, arguments) as job:
        highest = usage.peak(node, job)
        job.finish()
    if highest.descriptors < count:
        raise BenchError(f"the node never had {count} connections at once")
    case = f"{count:,} connections holding pulls: peak resident"
    yield Row(case, "under 300 MB", f"{highest.resident_megabytes:,.1f} MB")


def stalled(rig: Rig) -> Iterator[Row]:
    with rig.empty_node() as node:
        rig.run(node, f"{FLOOD} --topic backlog --count {rig.size(100_000)}")
        node.settle()
        before = usage.current(node)
        with (
            rig.start(node, f"stall --topic backlog --duration {rig.seconds(10)}s") as job,
            ThreadPoolExecutor() as threads,
        ):
            others = threads.submit(rig.ordinary_sends, node, allow_errors=True)
            added = usage.peak(node, job).anonymous_megabytes - before.anonymous_megabytes
            unread, sent = job.finish()["unread"], others.result()
    case = "A client stops reading"
    growth = f"{added:,.1f} MB, with {unread.messages:,} pulls sent"
    yield Row(f"{case}: peak anonymous added", "bounded", growth)
    errors = f"{sum(sent.errors.values()):,} errors, {latency(sent)}"
    yield Row(f"{case}: others' sends", "no errors", errors)
