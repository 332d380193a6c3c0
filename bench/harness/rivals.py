"""Checks Apogee's figures with loads that are not its own: Apache's tools, and NATS with its."""

import argparse
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import jetstream
import stock_tools
from binary import ROOT, find_or_build
from broker import APOGEE, BenchError
from comparison import say
from table import markdown

# Each measurement: what it is of, which broker's it is, and its value.
Case = Callable[[Path, Path], Iterator[tuple[str, str, float]]]
CASES: dict[str, Case] = {"stock": stock_tools.measure, "nats": jetstream.measure}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/rivals",
        description=__doc__,
        epilog="APOGEE_BIN names a binary to use instead of building one.",
    )
    parser.add_argument("case", choices=CASES)
    parser.add_argument(
        "--data", type=Path, default=ROOT / "target", help="where to keep the brokers' files"
    )
    return parser.parse_args()


def compare(options: argparse.Namespace) -> str:
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    options.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rivals-", dir=options.data) as scratch:
        for measure, broker, value in CASES[options.case](find_or_build(), Path(scratch)):
            say(f"{broker}, {measure}: {value:,.2f}")
            values[measure][broker].append(value)
    (rival,) = {name for by_broker in values.values() for name in by_broker} - {APOGEE}
    rows = [["Measure", APOGEE, rival, "Ratio"]]
    for measure, by_broker in values.items():
        ours, theirs = median(by_broker[APOGEE]), median(by_broker[rival])
        ratio = f"{ours / theirs:.3f}" if theirs else "-"
        rows.append([measure, f"{ours:,.2f}", f"{theirs:,.2f}", ratio])
    return markdown(rows)


def main() -> None:
    options = parse_options()
    # The brokers are in process groups of their own, so only unwinding stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        print(compare(options))
    except (BenchError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"bench/rivals: {error}")
    except KeyboardInterrupt:
        sys.exit("bench/rivals: interrupted")


main()
