"""Measures Apogee with much data, many timers, topics and clients, and prints one table."""

import argparse
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple
from pathlib import Path

import archive_cases
import cluster_cases
import crowd_cases
import lite_cases
import machine_cases
import store_cases
import team_cases
import timer_cases
from binary import ROOT, find_or_build
from broker import BenchError
from rig import Rig, Row
from table import markdown

FAILED = "failed"
# In the order that they run. The large store comes last, so that no other data lies beside it.
CASES: dict[str, Callable[[Rig], Iterator[Row]]] = {
    "pending": timer_cases.pending,
    "lateness": timer_cases.lateness,
    "burst": timer_cases.burst,
    "topics": crowd_cases.topics,
    "connections": crowd_cases.connections,
    "stalled": crowd_cases.stalled,
    "teams": team_cases.teams,
    "cores": machine_cases.cores,
    "failover": cluster_cases.failover,
    "brokers": cluster_cases.brokers,
    "children": lite_cases.children,
    "spread": lite_cases.spread,
    "sessions": lite_cases.sessions,
    "churn": lite_cases.churn,
    "archive": archive_cases.archive,
    "soak": machine_cases.soak,
    "backlog": store_cases.backlog,
    "restart": store_cases.restart,
    "cold": store_cases.cold,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/scale",
        description=__doc__,
        epilog="APOGEE_BIN names a binary to use instead of building one.",
    )
    parser.add_argument("--case", choices=CASES, action="append", help="only these; may repeat")
    parser.add_argument("--flush", choices=["async", "sync"], default="sync", help="default: sync")
    parser.add_argument(
        "--quick", action="store_true", help="1/100 of the size, to check this tool"
    )
    parser.add_argument(
        "--data", type=Path, default=ROOT / "target", help="where to keep the nodes' files"
    )
    return parser.parse_args()


def measure(options: argparse.Namespace) -> Iterator[Row]:
    """A case that fails gets a row that says so, and the others still run."""
    binary = find_or_build()
    options.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scale-", dir=options.data) as scratch:
        rig = Rig(binary, options.flush, Path(scratch), options.quick)
        for name in (name for name in CASES if name in (options.case or CASES.keys() - {"soak"})):
            print(time.strftime("%H:%M:%S"), name, file=sys.stderr)
            try:
                yield from CASES[name](rig)
            except (BenchError, OSError) as error:
                print(f"bench/scale: {name}: {error}", file=sys.stderr)
                yield Row(name, "", FAILED)


def main() -> None:
    options = parse_options()
    # The nodes are in process groups of their own, so only unwinding stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    # The generator inherits this, and needs a descriptor for each connection.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        rows = list(measure(options))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench/scale: {error}")
    except KeyboardInterrupt:
        sys.exit("bench/scale: interrupted")
    print(markdown([["Case", "Target", "Measured"], *(list(astuple(row)) for row in rows)]))
    if options.quick:
        print("\nA quick run: the targets are those of the full size.")
    if any(row.measured == FAILED for row in rows):
        sys.exit(1)


main()
