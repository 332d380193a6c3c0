"""Scale cases for scheduled messages."""

import time
from collections.abc import Iterator

import usage
from broker import BenchError
from rig import FLOOD, NO_TARGET, Rig, Row, latency, latency_against

# The number of timers is what is tested, and small bodies keep it affordable.
TIMERS = "--topic timers --size 100"
# The ordinary sends start this long before the burst, to be under way when it comes.
HEAD_START_SECONDS = 0.3


def pending(rig: Rig) -> Iterator[Row]:
    count = rig.size(10_000_000)
    with rig.empty_node() as node:
        before = usage.current(node)
        with rig.start(node, f"{FLOOD} {TIMERS} --delay 24h --count {count}") as job:
            highest = usage.peak(node, job)
            job.finish()
        node.settle()
        after = usage.current(node)
    case = f"{count:,} pending timers"
    resident = after.resident_megabytes - before.resident_megabytes
    yield Row(f"{case}: resident added", "under 64 MB", f"{resident:,.1f} MB")
    kept, most = (
        each.anonymous_megabytes - before.anonymous_megabytes for each in (after, highest)
    )
    yield Row(f"{case}: anonymous added", NO_TARGET, f"{kept:,.1f} MB, peak {most:,.1f} MB")


def lateness(rig: Rig) -> Iterator[Row]:
    rate = rig.size(10_000)
    with rig.empty_node() as node:
        pace = f"--rate {rate} --duration {rig.seconds(10)}s"
        received = rig.run(node, f"send {TIMERS} {pace} --delay 2s --consumers 2")["received"]
    yield Row(f"{rate:,} firings a second: lateness", "p99 under 20 ms", latency(received))


def burst(rig: Rig) -> Iterator[Row]:
    count = rig.size(1_000_000)
    with rig.empty_node() as node:
        calm = rig.ordinary_sends(node)
        lead = rig.seconds(20)
        instant = int(time.time()) + 1 + lead
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(instant))
        arguments = f"{FLOOD} {TIMERS} --count {count} --deliver-at {stamp} --consumers 1"
        with rig.start(node, arguments) as job:
            time.sleep(instant - HEAD_START_SECONDS - time.time())
            disturbed = rig.ordinary_sends(node)
            timers = job.finish()
    if timers["sent"].seconds > lead - HEAD_START_SECONDS:
        raise BenchError(f"the timers fell due before all were stored, after {lead} s")
    case = f"{count:,} timers at one instant"
    yield Row(f"{case}: sends before", NO_TARGET, latency(calm))
    yield Row(f"{case}: sends meanwhile", "no stall", latency_against(disturbed, calm))
    drained = timers["received"].max_millis / 1e3
    yield Row(f"{case}: the last is consumed after", NO_TARGET, f"{drained:.2f} s")
