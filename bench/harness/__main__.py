"""Measures Apogee and Apache RocketMQ in turn, and prints one Markdown table."""

import argparse
import signal
import subprocess
import sys
from pathlib import Path

from binary import ROOT, find_or_build
from broker import APACHE, APOGEE, BenchError
from comparison import FULL, QUICK, Comparison
from load import LOADS, Generator
from setups import SETUPS
from table import Results, render


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog="APOGEE_BIN and FLOOR_BIN name programs to use instead of building them.",
    )
    parser.add_argument("--broker", choices=["apogee", "apache"], help="only this broker")
    parser.add_argument("--setup", choices=SETUPS, action="append", help="only these; may repeat")
    parser.add_argument("--load", choices=LOADS, action="append", help="only these; may repeat")
    parser.add_argument(
        "--quick", action="store_true", help="one short run of each load, against a cold Apache"
    )
    parser.add_argument(
        "--data", type=Path, default=ROOT / "target", help="where to keep the brokers' files"
    )
    options = parser.parse_args()
    options.plan = {
        setup: names
        for setup in options.setup or SETUPS
        if (names := [name for name in SETUPS[setup].targets if name in (options.load or LOADS)])
    }
    if not options.plan:
        parser.error("these loads do not run in these set-ups")
    return options


def compare(options: argparse.Namespace, results: Results) -> None:
    binary = find_or_build()
    # Apache starts first. Paused through the other's long warm-up, a registration could expire.
    programs = {APACHE: ROOT / "interop/apache", APOGEE: binary}
    programs = {name: programs[name] for name in programs if options.broker in (None, name.lower())}
    if APACHE in programs:
        subprocess.run([programs[APACHE], "install"], check=True)
    options.data.mkdir(parents=True, exist_ok=True)
    effort = QUICK if options.quick else FULL
    for setup, names in options.plan.items():
        Comparison(SETUPS[setup], programs, Generator(binary), effort, results).run(
            names, options.data
        )


def main() -> None:
    options = parse_options()
    # The brokers are in process groups of their own, so only unwinding stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    results = Results()
    try:
        compare(options, results)
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench/run: {error}")
    except KeyboardInterrupt:
        sys.exit("bench/run: interrupted")
    print(render(results))
    if options.quick:
        print("\nA quick run: Apache was not warmed up, so the ratios flatter Apogee.")


main()
