"""The samples of a whole run, and their medians as one Markdown table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import TypeVar

from broker import APACHE, APOGEE, Footprint
from load import LOADS, Sample
from setups import Setup

Item = TypeVar("Item")

READY_MILLIS_MAX = 100
IDLE_MEGABYTES_MAX = 20
HEAP_MEGABYTES_MAX = 200
ABSENT = "-"


@dataclass
class Results:
    # Each set-up and load, with its samples by broker.
    samples: list[tuple[Setup, str, dict[str, list[Sample]]]] = field(default_factory=list)
    footprints: dict[str, list[Footprint]] = field(default_factory=lambda: defaultdict(list))

    def add(self, setup: Setup, load: str) -> dict[str, list[Sample]]:
        self.samples.append((setup, load, defaultdict(list)))
        return self.samples[-1][2]


def render(results: Results) -> str:
    rows = [["Load", "Measure", APOGEE, "Apache, or as named", "Ratio", "Target", "Met"]]
    for setup, name, samples in results.samples:
        rows += _load_rows(setup, name, samples)
    # Memory is sampled only for a single node.
    alone = (each for setup, _, each in results.samples if setup.copies == 1)
    runs = (sample for each in alone for sample in each.get(APOGEE, []))
    heap = max((sample.anonymous_megabytes for sample in runs), default=None)
    verdict = _ceiling(heap, HEAP_MEGABYTES_MAX)
    rows.append(["any load", "most anonymous memory, MB", *_cells([heap, None], ",.0f"), *verdict])
    rows += _footprint_rows(results.footprints)
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    """The first row holds the headings."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _load_rows(setup: Setup, name: str, samples: Mapping[str, list[Sample]]) -> Iterator[list[str]]:
    target, title = setup.targets[name], f"{LOADS[name].title}, {setup.title}"
    rates = _medians(samples, lambda sample: sample.rate)
    verdict = _verdict(rates[0], rates[1], target.rate, "{}x")
    yield [title, "messages/s", *_cells(rates, ",.0f"), *verdict]

    p99 = _medians(samples, lambda sample: sample.p99_micros)
    yield ["", "p99, µs", *_cells(p99, ",.0f"), *_verdict(p99[1], p99[0], target.latency, "1/{}")]

    costs = _medians(samples, lambda sample: sample.broker_micros)
    verdict = _verdict(costs[1], costs[0], target.cpu, "1/{}")
    yield ["", "broker CPU, µs/message", *_cells(costs, ".2f"), *verdict]

    if target.yardstick and (own := costs[0]):
        other = median(sample.broker_micros for sample in samples[setup.yardstick])
        is_met = "yes" if own / other <= target.yardstick else "no"
        verdict = [f"{own / other:.2f}x", f"{target.yardstick}x", is_met]
        yield ["", f"the same, beside {setup.yardstick}", *_cells([own, other], ".2f"), *verdict]

    costs = _medians(samples, lambda sample: sample.generator_micros)
    yield ["", "generator CPU, µs/message", *_cells(costs, ".2f"), "", "", ""]

    if any(sample.errors for runs in samples.values() for sample in runs):
        errors = [_errors(samples.get(broker, [])) for broker in (APOGEE, APACHE)]
        yield ["", "errors, in all runs", *errors, "", "", ""]


def _footprint_rows(footprints: Mapping[str, list[Footprint]]) -> Iterator[list[str]]:
    millis = _medians(footprints, lambda each: each.ready_seconds * 1e3)
    yield ["start", "ready, ms", *_cells(millis, ",.0f"), *_ceiling(millis[0], READY_MILLIS_MAX)]
    resident = _medians(footprints, lambda each: each.resident_bytes / 1e6)
    verdict = _ceiling(resident[0], IDLE_MEGABYTES_MAX)
    yield ["idle", "resident, MB", *_cells(resident, ",.1f"), *verdict]
    anonymous = _medians(footprints, lambda each: each.anonymous_bytes / 1e6)
    yield ["", "of which anonymous, MB", *_cells(anonymous, ",.1f"), "", "", ""]


def _medians(items: Mapping[str, list[Item]], value: Callable[[Item], float]) -> list[float | None]:
    return [median(map(value, items[name])) if name in items else None for name in (APOGEE, APACHE)]


def _cells(values: Sequence[float | None], style: str) -> list[str]:
    return [ABSENT if value is None else format(value, style) for value in values]


def _verdict(high: float | None, low: float | None, target: float | None, shape: str) -> list[str]:
    wanted = shape.format(target) if target else ""
    if not high or not low:
        return [ABSENT, wanted, ABSENT]
    ratio = high / low
    is_met = "" if target is None else "yes" if ratio >= target else "no"
    return [shape.format(f"{ratio:.2f}"), wanted, is_met]


def _ceiling(value: float | None, limit: int) -> list[str]:
    return ["", f"under {limit}", ABSENT if value is None else "yes" if value < limit else "no"]


def _errors(samples: Sequence[Sample]) -> str:
    total = sum((sample.errors for sample in samples), Counter[str]())
    listing = ", ".join(f"{name}: {count:,}" for name, count in sorted(total.items()))
    return listing or ("0" if samples else ABSENT)
