"""Scale cases with millions of children of a lite topic."""

import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import usage
from binary import ROOT
from broker import APACHE, BenchError, Broker, serve
from load import level_machine
from rig import FLOOD, MESSAGE_BYTES, NO_TARGET, Rig, Row, latency

ROUNDS = 7
WARM_UP_SECONDS = 70
# Idle children have left the heap by then.
IDLE_SECONDS = 50
# RocksDB is the store that Apache recommends for this, since the other has a file for each child.
APACHE_SETTINGS = ("enableLmq=true", "enableMultiDispatch=true", "storeType=defaultRocksDB")
BYSTANDER = "send --topic ordinary --rate 1000 --duration"


def children(rig: Rig) -> Iterator[Row]:
    count = rig.size(10_000_000)
    case = f"{count:,} children with one message each"
    with tempfile.TemporaryDirectory(dir=rig.scratch) as directory:
        data = Path(directory) / "data"
        with rig.node_on(data) as node:
            fill = f"send --topic chat --children {count} --count {count} --size 100 --rate 100000"
            with (
                rig.start(node, fill) as job,
                rig.start(node, f"{BYSTANDER} {max(count // 100_000, 1)}s") as bystander,
            ):
                highest = usage.peak(node, job)
                job.finish()
                files = len(list(data.glob("*/*")))
                calm = bystander.finish()["sent"]
            time.sleep(rig.seconds(IDLE_SECONDS))
            idle = usage.current(node).anonymous_megabytes
            os.killpg(node.group_id, signal.SIGKILL)
        with rig.node_on(data) as node:
            resident = usage.current(node).resident_megabytes
            if count_children(rig, node) != count:
                raise BenchError("children were lost")
    yield Row(f"{case}: peak resident", "under 1 GB", f"{highest.resident_megabytes:,.0f} MB")
    yield Row(f"{case}: heap once they are idle", NO_TARGET, f"{idle:,.0f} MB")
    handles = f"{files:,} files, {highest.descriptors:,} descriptors"
    yield Row(f"{case}: in all", "none for a child", handles)
    yield Row(f"{case}: a bystander's sends", NO_TARGET, latency(calm))
    ready = f"{node.ready_seconds:.2f} s, in {resident:,.0f} MB"
    yield Row(f"{case}: ready after `kill -9`", "2 s", ready)


def count_children(rig: Rig, node: Broker) -> int:
    command = [str(rig.binary), "-n", node.name_server, "topic", "children", "chat", "--limit", "0"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return int(text.split()[1])


def flood(rig: Rig, node: Broker, arguments: str) -> float:
    sends = rig.size(1_000_000)
    level_machine(sends * MESSAGE_BYTES)
    with rig.start(node, f"{FLOOD} --count {sends} --duration 20s {arguments}") as job:
        rate = job.finish(allow_errors=True)["sent"].rate
    node.settle()
    return rate


def spread(rig: Rig) -> Iterator[Row]:
    wide = f"--topic chat --children {rig.size(1_000_000)}"
    with rig.empty_node() as node:
        flood(rig, node, wide)
        rounds = [[flood(rig, node, it) for it in ("--topic narrow", wide)] for _ in range(ROUNDS)]
    narrow, own = map(statistics.median, zip(*rounds, strict=True))
    case = f"Sends over {rig.size(1_000_000):,} children"
    rates = f"{own / narrow:.0%}: {own:,.0f}/s against {narrow:,.0f}/s"
    yield Row(f"{case} against 16 queues", "70% or more", rates)

    flags = [word for setting in APACHE_SETTINGS for word in ("--set", setting)]
    program = ROOT / "interop/apache"
    subprocess.run([program, "install"], check=True)
    with (
        tempfile.TemporaryDirectory(dir=rig.scratch) as directory,
        serve(APACHE, program, rig.flush, Path(directory) / "data", flags=flags) as apache,
    ):
        warm = time.monotonic() + rig.seconds(WARM_UP_SECONDS)
        while time.monotonic() < warm:
            flood(rig, apache, wide)
        theirs = statistics.median(flood(rig, apache, wide) for _ in range(ROUNDS))
    yield Row(f"{case} against Apache", "5x", f"{own / theirs:.1f}x: Apache takes {theirs:,.0f}/s")


def sessions(rig: Rig) -> Iterator[Row]:
    clients, seconds = rig.size(1000), rig.seconds(20)
    for each, target in ((10, NO_TARGET), (1000, "p99 under 10 ms; the same CPU")):
        shape = f"send --topic chat --children {clients * each} --size 100"
        with rig.empty_node() as node:
            rig.run(node, f"{shape} --count {clients * each}")
            load = f"{shape} --consumers {clients} --rate 2000 --duration {seconds}s"
            with rig.start(node, load) as job:
                job.await_progress()
                with rig.start(node, f"{BYSTANDER} {seconds // 4}s") as bystander:
                    calm = bystander.finish()["sent"]
                before, began = node.cpu_seconds(), time.monotonic()
                time.sleep(seconds / 2)
                micros = 1e6 * (node.cpu_seconds() - before) / (time.monotonic() - began) / 2000
                received = job.finish()["received"]
        case = f"{clients:,} clients with {each:,} children each"
        measured = f"{latency(received)}; {micros:.0f} µs of CPU"
        yield Row(f"{case}: send to receive", target, measured)
        yield Row(f"{case}: a bystander's sends", NO_TARGET, latency(calm))


def churn(rig: Rig) -> Iterator[Row]:
    seconds, rate, samples = rig.seconds(240), rig.size(20_000), []
    total = seconds * rate
    with tempfile.TemporaryDirectory(dir=rig.scratch) as directory:
        data = Path(directory) / "data"
        with rig.node_on(data, ["--retention", "10s"]) as node:
            load = f"send --topic chat --children {total} --count {total} --rate {rate} --size 100"
            with rig.start(node, load) as job, rig.start(node, f"{BYSTANDER} {seconds}s") as other:
                while job.is_running():
                    time.sleep(1)
                    heap = usage.current(node).anonymous_megabytes
                    samples.append((heap, usage.disk_megabytes(data)))
                job.finish()
                calm = other.finish()["sent"]
    case, third = f"{total:,} children made and expired", len(samples) // 3
    for column, name in enumerate(("heap", "disk")):
        parts = (samples[third : 2 * third], samples[2 * third :])
        peaks = [f"{max(sample[column] for sample in part):,.0f} MB" for part in parts]
        yield Row(f"{case}: peak {name} in the second and last third", "flat", ", ".join(peaks))
    yield Row(f"{case}: a bystander's sends", NO_TARGET, latency(calm))
