"""Stands in for a container engine: a network namespace and a root directory for each node.

`deploy/check` runs this in namespaces of its own, which have no way out.
"""

import contextlib
import itertools
import json
import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import unittest
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace

Address = tuple[str, int]
Word = str | Path

DEPLOY = Path(__file__).resolve().parent.parent
BINARY = os.environ["APOGEE_BIN"]
GATEWAY = "10.77.0.1"
PATIENCE = 90
numbers = itertools.count(2)
orders = itertools.count()


def run(*command: Word, env: Mapping[str, Word] | None = None, cwd: Path | None = None) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, check=False, env=env, cwd=cwd
    )
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def installed(program: str) -> str:
    """Its whole path, for use with a container's PATH."""
    path = shutil.which(program)
    assert path, f"{program} is missing"
    return path


def eventually(what: str, holds: Callable[..., object], *arguments: object) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds(*arguments):
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.2)


def instruction(name: str) -> str:
    """The last one of the Dockerfile."""
    text = (DEPLOY / "Dockerfile").read_text()
    return str(re.findall(rf"^{name} (.*)", text, re.MULTILINE)[-1])


IMAGE = SimpleNamespace(
    user=instruction("USER"),
    volume=instruction("VOLUME"),
    environment=dict(pair.split("=") for pair in instruction("ENV").split()),
    command=json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD")),
    health_check=json.loads(instruction("HEALTHCHECK").split(" CMD ")[1]),
)


class Host:
    """A machine on the network, with the names that lead to it."""

    def __init__(self, case: "Case", *names: str) -> None:
        number = next(numbers)
        self.case, self.name, self.ip = case, f"host{number}", f"10.77.0.{number}"
        for line in [
            f"netns add {self.name}",
            f"link add {self.name} master bridge up type veth peer eth0 netns {self.name}",
            f"-n {self.name} address add {self.ip}/24 dev eth0",
            f"-n {self.name} link set eth0 up",
            f"-n {self.name} link set lo up",
        ]:
            run("ip", *line.split())
        case.name(self.ip, *names)
        self.enter = [installed("ip"), "netns", "exec", self.name]


class Container(Host):
    """The binary and its libraries, as the image's user, who can write only to the volume."""

    process: subprocess.Popen[bytes]
    environment: dict[str, str]

    def __init__(self, case: "Case", *names: str) -> None:
        super().__init__(case, *names)
        self.root = case.folder / self.name
        self.write("/etc/resolv.conf", f"nameserver {GATEWAY}")
        self.copy(BINARY, "/usr/local/bin/apogee")
        for library in re.findall(r"/\S+", run("ldd", BINARY)):
            self.copy(library, library)
        self.new_volume()
        self.enter += [installed("chroot"), f"--userspec={IMAGE.user}", str(self.root)]

    def path(self, inside: str) -> Path:
        path = self.root / inside.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, path: str, text: str) -> None:
        self.path(path).write_text(text)

    def copy(self, source: str, path: str) -> None:
        shutil.copy(source, self.path(path))

    def new_volume(self) -> None:
        volume = self.path(IMAGE.volume)
        shutil.rmtree(volume, ignore_errors=True)
        (volume / "lost+found").mkdir(mode=0o700, parents=True)
        user, group = map(int, IMAGE.user.split(":"))
        os.chown(volume, user, group)

    def start(self, environment: dict[str, str]) -> None:
        self.environment = {"PATH": "/usr/local/bin", **IMAGE.environment, **environment}
        self.process = self.case.spawn(self.name, *self.enter, *IMAGE.command, env=self.environment)

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, (self.name, self.process.returncode)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def exec(self, line: str) -> str:
        return run(*self.enter, *line.split(), env=self.environment)

    def passes(self, probe: list[str]) -> bool:
        done = subprocess.run(
            [*self.enter, *probe], env=self.environment, capture_output=True, check=False
        )
        return done.returncode == 0


class Client:
    """The command line, as an application outside the containers."""

    def __init__(
        self, name_server: str, secret: str, host: Host | None = None, **environment: Word
    ) -> None:
        self.command = [*(host.enter if host else []), BINARY, "-n", name_server]
        self.environment = {"APOGEE_USER": "admin", "APOGEE_SECRET": secret, **environment}
        self.sent: list[str] = []

    def run(self, line: str) -> str:
        return run(*self.command, "--timeout", "20s", *line.split(), env=self.environment)

    def send(self) -> None:
        body = f"order-{next(orders)}"
        self.run(f"produce orders {body}")
        self.sent.append(body)

    def can_send(self) -> bool:
        with contextlib.suppress(AssertionError):
            self.send()
            return True
        return False

    def check_nothing_is_lost(self) -> None:
        read = self.run("consume orders --idle 3s").split()
        assert self.sent and set(self.sent) <= set(read), (self.sent, read)


class Case(unittest.TestCase):
    """A test with a name service of its own. The processes' logs stay in target/deploy-logs."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "names").mkdir()
        self.logs = DEPLOY.parent / "target/deploy-logs" / self.id()
        shutil.rmtree(self.logs, ignore_errors=True)
        self.logs.mkdir(parents=True)
        self.spawn(
            "dnsmasq",
            *["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"],
            *["--local=/#/", "--bind-interfaces", f"--listen-address={GATEWAY}"],
            f"--hostsdir={self.folder / 'names'}",
        )

    def spawn(
        self, name: str, *command: Word, env: dict[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        with (self.logs / f"{name}.log").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def name(self, ip: str, *names: str) -> None:
        (self.folder / "names" / ip).write_text("".join(f"{ip} {name}\n" for name in names))

    def new_address(self, *names: str) -> str:
        """One more address of this machine, as a Service has."""
        ip = f"10.77.0.{next(numbers)}"
        run("ip", "address", "add", f"{ip}/24", "dev", "bridge")
        self.name(ip, *names)
        return ip

    def forward(self, address: Address, port: int, hosts: Callable[[], list[Host]]) -> None:
        """Leads each connection to that port of one of the hosts of the moment, if there is one."""
        listener = self.enterContext(socket.create_server(address))
        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)
        background(accept, listener, port, hosts)


def background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    def quietly() -> None:
        with contextlib.suppress(OSError):
            function(*arguments)

    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    return thread


def accept(listener: socket.socket, port: int, hosts: Callable[[], list[Host]]) -> None:
    while True:
        background(connect, listener.accept()[0], port, hosts())


def connect(near: socket.socket, port: int, hosts: list[Host]) -> None:
    with near:
        if hosts:
            with socket.create_connection((random.choice(hosts).ip, port)) as far:
                back = background(carry, far, near)
                carry(near, far)
                back.join()


def carry(source: socket.socket, sink: socket.socket) -> None:
    try:
        while chunk := source.recv(65536):
            sink.sendall(chunk)
    finally:
        sink.shutdown(socket.SHUT_RDWR)
