"""The floor, and a stand-in for its name server, through which the generator finds it."""

import json
import socketserver
import struct
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from broker import FLOOR, BenchError, Broker, free_ports, stop

CLUSTER_INFO, TOPIC_NOT_EXIST = 106, 17


@contextmanager
def serve_floor(program: Path, flush: str, data: Path) -> Iterator[Broker]:
    port = free_ports(1)
    broker = {"cluster": "floor", "brokerName": "floor", "brokerAddrs": {0: f"127.0.0.1:{port}"}}
    listing = json.dumps({"brokerAddrTable": {"floor": broker}}).encode()

    class NameServer(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            while prefix := self.rfile.read(8):
                length, header_bytes = struct.unpack(">II", prefix)
                request = json.loads(self.rfile.read(length - 4)[:header_bytes])
                is_listing = request["code"] == CLUSTER_INFO
                code, body = (0, listing) if is_listing else (TOPIC_NOT_EXIST, b"")
                header = json.dumps({"code": code, "flag": 1, "opaque": request["opaque"]}).encode()
                lengths = struct.pack(">II", 4 + len(header) + len(body), len(header))
                self.wfile.write(lengths + header + body)

    with socketserver.TCPServer(("127.0.0.1", 0), NameServer) as names:
        threading.Thread(target=names.serve_forever, daemon=True).start()
        command = [str(program), str(port), str(data), flush]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0)
        try:
            if not (process.stdout and process.stdout.readline()):
                raise BenchError("the floor did not start")
            yield Broker(FLOOR, f"127.0.0.1:{names.server_address[1]}", "", process.pid, 0)
        finally:
            names.shutdown()
            stop(process)
