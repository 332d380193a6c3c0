"""The programs to measure."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def find_or_build() -> Path:
    return Path(os.environ.get("APOGEE_BIN") or _build("apogee-mq")).resolve()


def find_or_build_floor() -> Path:
    return Path(os.environ.get("FLOOR_BIN") or _build("floor")).resolve()


def _build(package: str) -> Path:
    command = ["cargo", "build", "--release", "-p", package, "--bins"]
    command += ["--message-format", "json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))
