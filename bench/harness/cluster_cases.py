"""The scale case on what more brokers cost a message, and a change."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from statistics import mean, median

from broker import APOGEE, START_SECONDS_MAX, BenchError, Broker
from group import NODES, serve_group
from rig import FLOOD, NO_TARGET, Rig, Row

SIZES = (1, 2, 4, 8, 16)
REPEATS = 3
MESSAGES = 50_000
CHANGES = 300
# Brokers look at their name servers every second, and at their topics every other.
IDLE_SECONDS = 10
KILLS = 9


def brokers(rig: Rig) -> Iterator[Row]:
    """One cluster grows, with its first broker as the keeper. Its processes share the machine."""
    with ExitStack() as stack:
        names = stack.enter_context(rig.node_on(rig.scratch / "names", ["--role", "namesrv"]))
        nodes: list[Broker] = []
        for size in SIZES:
            while len(nodes) < size:
                name = f"broker-{len(nodes) + 1}"
                flags = ["--role", "broker", "--broker-name", name, "--namesrv", names.name_server]
                nodes.append(stack.enter_context(rig.node_on(rig.scratch / name, flags)))
            if size == 1:
                command = [str(rig.binary), "-n", names.name_server, "group", "create", "changing"]
                subprocess.run(command, check=True, capture_output=True)
            yield from _measure(rig, names, nodes)


def _measure(rig: Rig, names: Broker, nodes: Sequence[Broker]) -> Iterator[Row]:
    case, everyone = f"cluster of {len(nodes)}", [names, *nodes]
    seconds = rig.seconds(IDLE_SECONDS)
    time.sleep(seconds)  # The newest brokers are still joining.
    idle = [spent / seconds for spent in _cpu_seconds(everyone, partial(time.sleep, seconds))]
    shares = f"{mean(idle[1:]):.2%} of a core for each, {idle[0]:.2%} for the name server"
    yield Row(f"{case}: idle", NO_TARGET, shares)

    def beyond_idle(work: Callable[[], object]) -> list[float]:
        start = time.monotonic()
        spent = _cpu_seconds(everyone, work)
        elapsed = time.monotonic() - start
        return [total - rate * elapsed for total, rate in zip(spent, idle, strict=True)]

    messages = rig.size(MESSAGES)
    load = f"{FLOOD} --consumers 1 --count {messages} --topic on-{len(nodes)}"
    send = partial(rig.run, names, f"{load} --broker-name broker-{len(nodes)}")
    send()
    spent = median(sum(beyond_idle(send)) for _ in range(REPEATS))
    yield Row(f"{case}: a message", "flat", f"{spent / messages * 1e6:,.1f} µs of CPU in all")

    # What the sends leave to do, and the API's first connections, are no part of a change.
    list(_changes(names, rig.size(CHANGES) // 3))
    for node in (names, nodes[0], nodes[-1]):
        node.settle()
    waits: list[float] = []
    spent_by_all = beyond_idle(lambda: waits.extend(_changes(names, rig.size(CHANGES))))
    front, keeper, *others = (total / len(waits) * 1e3 for total in spent_by_all)
    costs = [f"{keeper:.2f} ms of CPU for the keeper", f"{front:.2f} ms for the API"]
    if others:
        costs.insert(1, f"{mean(others):.2f} ms for each other broker")
    yield Row(f"{case}: a change", "flat for each broker", ", ".join(costs))
    times = f"{median(waits) * 1e3:.1f} ms, at most {max(waits) * 1e3:.1f} ms"
    yield Row(f"{case}: until a change is on every disk", NO_TARGET, times)


def _cpu_seconds(nodes: Sequence[Broker], work: Callable[[], object]) -> list[float]:
    before = [node.cpu_seconds() for node in nodes]
    work()
    return [node.cpu_seconds() - start for node, start in zip(nodes, before, strict=True)]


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
