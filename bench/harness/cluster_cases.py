"""The scale case on what more brokers cost a message, and a change."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from statistics import mean, median

from broker import APOGEE, START_SECONDS_MAX, BenchError, Broker
from group import NODES, serve_group
from load import level_machine
from rig import FLOOD, MESSAGE_BYTES, NO_TARGET, Rig, Row

SIZES = (2, 4, 8, 16)
ROUNDS = 5
MESSAGES = 100_000
CHANGES = 60
# Brokers look at their name servers every second, and at their topics every other.
IDLE_SECONDS = 6
KILLS = 9


class Cluster:
    """A name server and some brokers, of which the first is the keeper."""

    def __init__(self, rig: Rig, stack: ExitStack, title: str) -> None:
        self._rig, self._stack, self._title = rig, stack, title
        self._names = self._start("names", "--role", "namesrv")
        self._nodes: list[Broker] = []
        # Of each process, in cores.
        self.idle: list[float] = []
        self.grow(1)
        command = [str(rig.binary), "-n", self._names.name_server, "group", "create", "changing"]
        subprocess.run(command, check=True, capture_output=True)

    def grow(self, size: int) -> None:
        while len(self._nodes) < size:
            name = f"broker-{len(self._nodes) + 1}"
            flags = f"--role broker --broker-name {name} --namesrv {self._names.name_server}"
            self._nodes.append(self._start(name, *flags.split()))
        seconds = self._rig.seconds(IDLE_SECONDS)
        time.sleep(seconds)  # The newest brokers are still joining.
        self.idle = [0] * (1 + size)
        self.idle = [spent / seconds for spent in self._spend(partial(time.sleep, seconds))]

    def round(self) -> list[float]:
        """The CPU of a message in all; of a change for the keeper and for each other broker; and
        the time that a change takes."""
        size, messages = len(self._nodes), self._rig.size(MESSAGES)
        load = f"{FLOOD} --consumers 1 --count {messages} --topic on-{size}"
        send = partial(self._rig.run, self._names, f"{load} --broker-name broker-{size}")
        level_machine(messages * MESSAGE_BYTES)
        message = sum(self._spend(send)) / messages
        self._nodes[-1].settle()
        waits: list[float] = []
        _, keeper, *others = self._spend(lambda: waits.extend(_changes(self._names, CHANGES)))
        return [message, keeper / CHANGES, mean(others or [0]) / CHANGES, median(waits)]

    def _start(self, name: str, *flags: str) -> Broker:
        data = self._rig.scratch / f"{self._title}-{name}"
        return self._stack.enter_context(self._rig.node_on(data, flags))

    def _spend(self, work: Callable[[], object]) -> list[float]:
        """Each process's CPU time beyond what it needs when idle."""
        everyone, start = [self._names, *self._nodes], time.monotonic()
        before = [node.cpu_seconds() for node in everyone]
        work()
        elapsed = time.monotonic() - start
        pairs = zip(everyone, before, self.idle, strict=True)
        return [node.cpu_seconds() - spent - idle * elapsed for node, spent, idle in pairs]


def brokers(rig: Rig) -> Iterator[Row]:
    """One cluster grows. A machine's speed drifts, so it takes turns with one that does not."""
    with ExitStack() as stack:
        lone, growing = (Cluster(rig, stack, title) for title in ("lone", "growing"))
        for size in SIZES:
            growing.grow(size)
            # The first round warms up.
            rounds = [(lone.round(), growing.round()) for _ in range(1 + ROUNDS)][1:]
            message, keeper, other, wait = (
                median(own[column] / alone[yardstick] for alone, own in rounds)
                for column, yardstick in ((0, 0), (1, 1), (2, 1), (3, 3))
            )
            case, (names, *nodes) = f"{size} brokers against one", growing.idle
            yield Row(f"{case}: CPU of a message", "flat", f"{message:.2f}x")
            costs = f"{keeper:.2f}x for the keeper, {other:.2f}x for each other broker"
            yield Row(f"{case}: CPU of a change", "flat", costs)
            millis = 1e3 * median(own[3] for _, own in rounds)
            yield Row(f"{case}: time of a change", NO_TARGET, f"{wait:.2f}x: {millis:.1f} ms")
            shares = f"{mean(nodes):.2%} of a core for each, {names:.2%} for the name server"
            yield Row(f"{size} brokers: idle", NO_TARGET, shares)


def _changes(names: Broker, count: int) -> Iterator[float]:
    """How long each took. An answer comes once every broker has the change on disk."""
    connection = HTTPConnection(names.http_address, timeout=30)
    for number in range(count):
        start = time.monotonic()
        body = json.dumps({"max_retries": number + 1})
        connection.request("PATCH", "/api/v1/groups/changing", body)
        answer = connection.getresponse()
        text = answer.read().decode()
        if answer.status != HTTPStatus.NO_CONTENT:
            raise BenchError(f"a change got {answer.status}: {text}")
        yield time.monotonic() - start
    connection.close()


def failover(rig: Rig) -> Iterator[Row]:
    """From the signal until a new process has had a send acknowledged through a survivor."""

    def run(node: int, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(rig.binary), "-n", group.name_server(node), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    waits = []
    with serve_group(APOGEE, rig.binary, rig.flush, rig.scratch / "failover", []) as group:
        for _ in range(KILLS):
            time.sleep(2)
            run(1, "produce", "failover", "before").check_returncode()
            members = map(json.loads, run(1, "-o", "json", "cluster", "status").stdout.splitlines())
            leader = next(member["node_id"] for member in members if member["role"] == "leader")
            killed = time.monotonic()
            group.processes[leader].kill()
            while run(leader % len(NODES) + 1, "produce", "failover", "after").returncode != 0:
                if time.monotonic() - killed > START_SECONDS_MAX:
                    raise BenchError("no new leader took a send")
            waits.append(time.monotonic() - killed)
            group.processes[leader].wait()
            group.start(leader)
            group.await_boot(leader)
    measured = f"{median(waits):.2f} s, at most {max(waits):.2f} s"
    yield Row("`kill -9` of the leader: until the next send", "under 3 s", measured)
