"""Stands in for a container engine: a network namespace and a root directory for each node.

`deploy/check` runs this in namespaces of its own, which have no way out.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import unittest
from pathlib import Path
from types import SimpleNamespace

DEPLOY = Path(__file__).resolve().parent.parent
BINARY = os.environ["APOGEE_BIN"]
GATEWAY = "10.77.0.1"
PATIENCE = 90
numbers = itertools.count(2)
orders = itertools.count()


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, check=False, **options
    )
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def eventually(what, holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.2)


def instruction(name):
    """The last one of the Dockerfile."""
    return re.findall(rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[-1]


IMAGE = SimpleNamespace(
    user=instruction("USER"),
    volume=instruction("VOLUME"),
    environment=dict(pair.split("=") for pair in instruction("ENV").split()),
    command=json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD")),
    health_check=json.loads(instruction("HEALTHCHECK").split(" CMD ")[1]),
)


class Host:
    """A machine on the network, with the names that lead to it."""

    def __init__(self, case, *names):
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
        self.enter = [shutil.which("ip"), "netns", "exec", self.name]


class Container(Host):
    """The binary and its libraries, as the image's user, who can write only to the volume."""

    def __init__(self, case, *names):
        super().__init__(case, *names)
        self.root, self.process, self.environment = case.folder / self.name, None, {}
        self.write("/etc/resolv.conf", f"nameserver {GATEWAY}")
        self.copy(BINARY, "/usr/local/bin/apogee")
        for library in re.findall(r"/\S+", run("ldd", BINARY)):
            self.copy(library, library)
        self.new_volume()
        self.enter += [shutil.which("chroot"), f"--userspec={IMAGE.user}", self.root]

    def path(self, path):
        path = self.root / path.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, path, text):
        self.path(path).write_text(text)

    def copy(self, source, path):
        shutil.copy(source, self.path(path))

    def new_volume(self):
        volume = self.path(IMAGE.volume)
        shutil.rmtree(volume, ignore_errors=True)
        (volume / "lost+found").mkdir(mode=0o700, parents=True)
        os.chown(volume, *map(int, IMAGE.user.split(":")))

    def start(self, environment):
        self.environment = {"PATH": "/usr/local/bin", **IMAGE.environment, **environment}
        self.process = self.case.spawn(self.name, *self.enter, *IMAGE.command, env=self.environment)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, (self.name, self.process.returncode)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def exec(self, line):
        return run(*self.enter, *line.split(), env=self.environment)

    def passes(self, probe):
        done = subprocess.run(
            [*self.enter, *probe], env=self.environment, capture_output=True, check=False
        )
        return done.returncode == 0


class Client:
    """The command line, as an application outside the containers."""

    def __init__(self, name_server, secret, host=None, **environment):
        self.command = [*(host.enter if host else []), BINARY, "-n", name_server]
        self.environment = {"APOGEE_USER": "admin", "APOGEE_SECRET": secret, **environment}
        self.sent = []

    def run(self, line):
        return run(*self.command, "--timeout", "20s", *line.split(), env=self.environment)

    def send(self):
        body = f"order-{next(orders)}"
        self.run(f"produce orders {body}")
        self.sent.append(body)

    def can_send(self):
        with contextlib.suppress(AssertionError):
            self.send()
            return True
        return False

    def check_nothing_is_lost(self):
        read = self.run("consume orders --idle 3s").split()
        assert self.sent and set(self.sent) <= set(read), (self.sent, read)


class Case(unittest.TestCase):
    """A test with a name service of its own. The processes' logs stay in target/deploy-logs."""

    def setUp(self):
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

    def spawn(self, name, *command, **options):
        with (self.logs / f"{name}.log").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def name(self, ip, *names):
        (self.folder / "names" / ip).write_text("".join(f"{ip} {name}\n" for name in names))

    def new_address(self, *names):
        """One more address of this machine, as a Service has."""
        ip = f"10.77.0.{next(numbers)}"
        run("ip", "address", "add", f"{ip}/24", "dev", "bridge")
        self.name(ip, *names)
        return ip

    def forward(self, address, choose):
        """Leads each connection to the address that `choose` returns, if it returns one."""
        listener = self.enterContext(socket.create_server(address))
        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)
        background(accept, listener, choose)


def background(function, *arguments):
    def quietly():
        with contextlib.suppress(OSError):
            function(*arguments)

    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    return thread


def accept(listener, choose):
    while True:
        background(connect, listener.accept()[0], choose())


def connect(near, target):
    with near:
        if target:
            with socket.create_connection(target) as far:
                back = background(carry, far, near)
                carry(near, far)
                back.join()


def carry(source, sink):
    try:
        while chunk := source.recv(65536):
            sink.sendall(chunk)
    finally:
        sink.shutdown(socket.SHUT_RDWR)
