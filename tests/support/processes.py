"""gpuseg in a process of its own."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]


def environment(**settings):
    return os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"} | settings


def run(arguments, folder, **settings):
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 600}
    return subprocess.run(arguments, cwd=folder, env=environment(**settings), **options)


def on_terminal(line, folder):
    """Return all that a command draws on a terminal."""
    reader, terminal = os.openpty()
    arguments, shown = [sys.executable, "-m", "gpuseg", *line.split()], b""
    settings = environment(TERM="xterm", COLUMNS="120")
    with subprocess.Popen(arguments, cwd=folder, env=settings, stdout=terminal, stderr=terminal):
        os.close(terminal)
        with open(reader, "rb", buffering=0) as screen, suppress(OSError):  # How Linux ends it.
            while more := screen.read(4096):
                shown += more
    return shown.decode()
