"""Apache's own benchmark producer and push consumer, run together against each broker."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import job
from binary import ROOT
from broker import APACHE, APOGEE, BenchError, Broker, serve, stop
from comparison import FULL, STORED_BYTES, in_turn
from load import LOADS, Generator, level_machine

APACHE_SCRIPT = ROOT / "interop/apache"
TOPIC = "stock"
# The tools are JVMs too, and start anew for each run.
TOOL_WARM_SECONDS = 20
RUN_SECONDS = 10


def measure(binary: Path, scratch: Path) -> Iterator[tuple[str, str, float]]:
    subprocess.run([APACHE_SCRIPT, "install"], check=True)
    with ExitStack() as stack:
        brokers = []
        for name, program in ((APACHE, APACHE_SCRIPT), (APOGEE, binary)):
            brokers.append(stack.enter_context(serve(name, program, "async", scratch / name)))
            with brokers[-1].awake():
                seconds = FULL.apache_warm_seconds if name == APACHE else 1
                _warm(Generator(binary), brokers[-1], seconds)
        for broker in in_turn(brokers, FULL.repeats):
            with broker.awake():
                level_machine(FULL.run_sends_max * STORED_BYTES // 2)
                for name, value in _run(broker, scratch).items():
                    yield name, broker.name, value


def _warm(generator: Generator, broker: Broker, seconds: float) -> None:
    with job.start(generator.binary, broker, f"send --topic {TOPIC} --count 1") as creating:
        creating.finish()
    generator.apply(broker, LOADS["64x1"], 0.8 * seconds, 2 * FULL.run_sends_max)
    generator.apply(broker, LOADS["live"], 0.2 * seconds, FULL.run_sends_max)


def _run(broker: Broker, scratch: Path) -> dict[str, float]:
    with (
        _tool(broker, "Consumer", [], scratch) as consumed,
        _tool(broker, "Producer", ["-w", "64", "-s", "1024", "-k", "true"], scratch) as sent,
    ):
        time.sleep(TOOL_WARM_SECONDS)
        before = broker.cpu_seconds()
        time.sleep(RUN_SECONDS)
        cpu_seconds = broker.cpu_seconds() - before
        rate = _last_report(sent, "Send TPS")
        return {
            "sends/s": rate,
            "consumed/s": _last_report(consumed, "Consume TPS"),
            "mean send time, ms": _last_report(sent, "Average RT(ms)"),
            "failed sends, from the start": _last_report(sent, "Send Failed"),
            "broker CPU, µs/message": 1e6 * cpu_seconds / (rate * RUN_SECONDS),
        }


@contextmanager
def _tool(broker: Broker, name: str, arguments: list[str], scratch: Path) -> Iterator[Path]:
    command = [str(APACHE_SCRIPT), "java", f"org.apache.rocketmq.example.benchmark.{name}"]
    command += ["-n", broker.name_server, "-t", TOPIC, "-ri", "1000", *arguments]
    log = scratch / f"{name}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
    try:
        yield log
    finally:
        stop(process)


def _last_report(log: Path, label: str) -> float:
    """Each report covers the ten seconds before it."""
    text = log.read_text(errors="replace")
    if not (values := re.findall(rf"{re.escape(label)}: +([0-9.]+)", text)):
        raise BenchError(f"{log.stem} reported no {label}:\n{text[-2000:]}")
    return float(values[-1])
