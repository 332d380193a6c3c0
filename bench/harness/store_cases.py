"""Scale cases on the shared large store."""

import os
import signal
import time
from collections.abc import Iterator

import usage
from broker import BenchError
from rig import FLOOD, NO_TARGET, STORE_BYTES, Rig, Row, latency, latency_against

# Long enough that one stall of the disk is less than a hundredth of it.
COLD_SECONDS = 30


def backlog(rig: Rig) -> Iterator[Row]:
    """Needs the store to be empty at first."""
    with rig.store_node() as node:
        for wanted_bytes, heap_target in (
            (STORE_BYTES // 10, NO_TARGET),
            (STORE_BYTES, "the same"),
        ):
            rig.fill_store(node, wanted_bytes)
            case = f"{rig.stored()} of backlog"
            heap = usage.current(node).anonymous_megabytes
            yield Row(f"{case}: heap", heap_target, f"{heap:,.1f} MB")
            rig.evict_store()
            lookups = rig.run(node, "lookup --topic backlog --count 300")
            for way in ("key", "id", "time"):
                yield Row(f"{case}: lookup by {way}", "milliseconds", latency(lookups[way]))


def restart(rig: Rig) -> Iterator[Row]:
    for cache in ("kept", "evicted"):
        with rig.store_node() as node:
            rig.fill_store(node)
            # Killed in the middle of writing, the node has a tail to replay and to index.
            with rig.start(node, f"{FLOOD} --topic interrupted --duration 10s") as job:
                time.sleep(1)
                if not job.is_running():
                    job.finish()
                os.killpg(node.group_id, signal.SIGKILL)
        if cache == "evicted":
            rig.evict_store()
        with rig.store_node() as node:
            # Being ready must mean that the data is there.
            rig.run(node, "lookup --topic backlog --count 16")
        case = f"Ready after `kill -9` with {rig.stored()}, page cache {cache}"
        yield Row(case, "2 s", f"{node.ready_seconds:.2f} s")


def cold(rig: Rig) -> Iterator[Row]:
    with rig.store_node() as node:
        rig.fill_store(node)
    # A new process has mapped none of the backlog, so all of it can be evicted.
    with rig.store_node() as node:
        node.settle()
        rig.evict_store()
        # The first sends after an eviction wait for memory that a hypervisor has taken back.
        rig.ordinary_sends(node)
        calm = rig.ordinary_sends(node, COLD_SECONDS)
        read_before = usage.disk_read_megabytes(node)
        replay = f"pull --topic backlog --consumers 1 --duration {rig.seconds(COLD_SECONDS)}s"
        with rig.start(node, replay) as job:
            disturbed = rig.ordinary_sends(node, COLD_SECONDS)
            pulled = job.finish()["pulled"]
        read = usage.disk_read_megabytes(node) - read_before
    if read == 0:
        raise BenchError("the replay read nothing from a disk: is --data on tmpfs?")
    yield Row("Cold replay: sends before", NO_TARGET, latency(calm))
    yield Row("Cold replay: sends meanwhile", "p99 at most 2x", latency_against(disturbed, calm))
    replayed = f"{pulled.messages:,} messages, {read:,.0f} MB from disk"
    yield Row(f"Cold replay: read in {pulled.seconds:.0f} s", NO_TARGET, replayed)
