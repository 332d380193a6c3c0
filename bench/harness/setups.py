"""How the brokers are set up, which loads they get there, and what Apogee should reach."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from binary import find_or_build, find_or_build_floor
from broker import APOGEE, FLOOR, Broker, serve
from floor import serve_floor
from group import serve_replicas


@dataclass(frozen=True)
class Target:
    # The least multiple of Apache's rate.
    rate: float | None = None
    # At most one part in this many of Apache's CPU time,
    cpu: int | None = None
    # and of its 99th percentile of latency.
    latency: int | None = None
    # The greatest multiple of the yardstick's CPU time. Without one, that is not run.
    yardstick: float | None = None


@dataclass(frozen=True)
class Setup:
    title: str
    flush: str
    # Takes a broker's name and program, the flush mode and a directory.
    serve: Callable[[str, Path, str, Path], AbstractContextManager[Broker]]
    yardstick: str
    serve_yardstick: Callable[[str, Path], AbstractContextManager[Broker]]
    targets: dict[str, Target]
    copies: int = 1


def _floor(flush: str, data: Path) -> AbstractContextManager[Broker]:
    return serve_floor(find_or_build_floor(), flush, data)


FLOOR_TARGETS = {
    "1x1": Target(yardstick=1.15),
    "64x1": Target(yardstick=1.15),
    "4x256": Target(yardstick=2),
}
SETUPS = {
    "production": Setup(
        "three replicas, sync, users, a quota and TLS",
        "sync",
        partial(serve_replicas, is_secured=True),
        "plain replicas",
        lambda flush, data: serve_replicas(APOGEE, find_or_build(), flush, data),
        {"64x1": Target(yardstick=1.4), "4x256": Target(yardstick=1.4)},
        copies=3,
    ),
    "replicas": Setup(
        "three replicas, sync",
        "sync",
        serve_replicas,
        "one node",
        lambda flush, data: serve(APOGEE, find_or_build(), flush, data),
        {"64x1": Target(rate=4, latency=2), "4x256": Target(rate=8, yardstick=2.2)},
        copies=3,
    ),
    "sync": Setup("sync", "sync", serve, FLOOR, _floor, FLOOR_TARGETS | {"live": Target()}),
    "async": Setup(
        "async",
        "async",
        serve,
        FLOOR,
        _floor,
        FLOOR_TARGETS
        | {name: Target() for name in ("small", "large", "live")}
        | {"pull": Target(rate=2.5, cpu=4), "pop": Target(rate=5), "fifo": Target(rate=5)},
    ),
}
