"""Helpers that start tsforecast in a new process group, and list the group's processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from tests.helpers import ROOT
from tsforecast.cli.main import main


@contextmanager
def start_python(*arguments, stdin=None, **variables):
    variables = {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"} | variables
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | variables,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def fork_command(name, arguments, **variables):
    """Fork the command, which skips its imports. It prints to `name`.out and `name`.err."""

    def run_command():
        os.setsid()
        os.environ.update(variables)
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        for descriptor, suffix in ((1, "out"), (2, "err")):
            os.dup2(os.open(f"{name}.{suffix}", os.O_WRONLY | os.O_CREAT), descriptor)
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        sys.exit(main(arguments))

    process = multiprocessing.get_context("fork").Process(target=run_command)
    process.start()
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def list_live_processes(group):
    """Return the PIDs in the process `group`, excluding zombies."""
    members = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, process_group = path.read_text().rpartition(")")[2].split()[:3]
            if int(process_group) == group and state != "Z":
                members.append(int(path.parent.name))
    return members


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
