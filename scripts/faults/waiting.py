"""Waiting with a deadline, and the two ways in which a run fails."""

import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

PATIENCE_SECONDS = 240
ENDING = threading.Event()


class Violation(Exception):
    """The target shows a change that was lost, doubled, reordered or torn."""


class Stuck(Exception):
    """Something did not happen, or a program ended by itself."""


def wait_until(what: str, holds: Callable[[], object], pause: float = 0.1) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline or ENDING.wait(pause):
            raise Stuck(f"gave up waiting for {what}")


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Stuck(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()
