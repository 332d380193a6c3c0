"""A group of three replicas, or Apache's synchronous master with two slaves."""

import json
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from broker import APACHE, START_SECONDS_MAX, BenchError, Broker, free_ports

NODES = (1, 2, 3)
PORTS_PER_NODE = 6
USER = "bench"
# It is checked for each send, and never reached.
QUOTA = "--send-rate 100GiB"


@dataclass
class Group:
    """Three nodes in one process group, so that their CPU time counts together."""

    commands: dict[int, list[str]]
    data: Path
    first_port: int
    keeper: subprocess.Popen[bytes]
    processes: dict[int, subprocess.Popen[bytes]]

    def name_server(self, node: int) -> str:
        return f"127.0.0.1:{self.first_port + PORTS_PER_NODE * node}"

    def start(self, node: int) -> None:
        with self._log(node).open("wb") as log:
            self.processes[node] = subprocess.Popen(
                self.commands[node], stdout=log, stderr=log, process_group=self.keeper.pid
            )

    def await_boot(self, node: int) -> None:
        deadline = time.monotonic() + START_SECONDS_MAX
        while "boot success" not in (log := self._log(node).read_text()):
            if self.processes[node].poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"node {node} did not start:\n{log[-2000:]}")
            time.sleep(0.05)

    def _log(self, node: int) -> Path:
        return self.data / f"{node}.log"


def _apogee_flags(first_port: int, node: int) -> list[str]:
    peers = ",".join(f"{it}=127.0.0.1:{first_port + PORTS_PER_NODE * it + 4}" for it in NODES)
    return f"--node-id {node} --peers {peers} --grpc-port 0 --http-port 0".split()


def _apache_flags(first_port: int, node: int) -> list[str]:
    """Like a majority of three: the master waits for one of its two replicas."""
    if node == 1:
        return _settings("brokerRole=SYNC_MASTER", "totalReplicas=3", "inSyncReplicas=2")
    role = f"--role broker --namesrv 127.0.0.1:{first_port + PORTS_PER_NODE}"
    return role.split() + _settings("brokerRole=SLAVE", f"brokerId={node}")


def _settings(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("--set", setting)]


def _apogee_security(secret: Path) -> list[str]:
    """The replicas talk TLS too."""
    key, certificate = secret.with_suffix(".key"), secret.with_suffix(".pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    files = ["-keyout", str(key), "-out", str(certificate)]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    flags = ["--tls-mode", "require", "--tls-cert", certificate, "--tls-key", key]
    return [*map(str, flags), "--admin-secret-file", str(secret), "--peer-secret-file", str(secret)]


def _apache_security(secret: Path) -> list[str]:
    """It has no quotas, and its user is a superuser. It takes TLS by default, from clients only."""
    word, local = secret.read_text(), "org.apache.rocketmq.auth.{}.provider.Local{}MetadataProvider"
    kinds = ("authentication", "authorization")
    return _settings(
        *(f"{kind}Enabled=true" for kind in kinds),
        *(f"{kind}MetadataProvider={local.format(kind, kind.title())}" for kind in kinds),
        "initAuthenticationUser=" + json.dumps({"username": USER, "password": word}),
        "innerClientAuthenticationCredentials="
        + json.dumps({"accessKey": USER, "secretKey": word}),
    )


@contextmanager
def serve_group(
    name: str, program: Path, flush: str, data: Path, flags: list[str]
) -> Iterator[Group]:
    first_port, commands = free_ports(4 * PORTS_PER_NODE), {}
    for node in NODES:
        port = first_port + PORTS_PER_NODE * node
        commands[node] = [str(program), "serve", "--data", str(data / str(node)), "--flush", flush]
        commands[node] += ["--namesrv-port", str(port), "--broker-port", str(port + 3), *flags]
        commands[node] += (_apache_flags if name == APACHE else _apogee_flags)(first_port, node)
    data.mkdir(exist_ok=True)
    with subprocess.Popen(["sleep", "3600"], process_group=0) as keeper:
        group = Group(commands, data, first_port, keeper, {})
        try:
            for node in NODES:
                group.start(node)
                # Apache's replicas look for their master when they register.
                if name == APACHE:
                    group.await_boot(node)
            for node in NODES:
                group.await_boot(node)
            yield group
        finally:
            with suppress(ProcessLookupError):
                os.killpg(keeper.pid, signal.SIGKILL)
            for process in group.processes.values():
                process.wait()


@contextmanager
def serve_replicas(
    name: str, program: Path, flush: str, data: Path, *, is_secured: bool = False
) -> Iterator[Broker]:
    """It is never paused, since Apache's slaves would lose their master."""
    data.mkdir()
    secret, flags, client_flags = data / "secret", [], []
    if is_secured:
        secret.write_text(secrets.token_hex())
        flags = (_apache_security if name == APACHE else _apogee_security)(secret)
        client_flags = ["--tls-unverified", "--secret-file", str(secret), "--user", USER]
    with serve_group(name, program, flush, data, flags) as group:
        time.sleep(6 if name == APACHE else 1)
        if is_secured and name != APACHE:
            admin = [str(program), "-n", group.name_server(1), *client_flags[:-1], "admin", "user"]
            for change in (
                ["create", USER, "--new-secret-file", str(secret)],
                ["allow", USER, "all", "*"],
                ["update", USER, *QUOTA.split()],
            ):
                subprocess.run([*admin, *change], check=True, stdout=subprocess.DEVNULL)
        address, group_id = group.name_server(1), group.keeper.pid
        yield Broker(name, address, "", group_id, 0, tuple(client_flags), may_pause=False)
