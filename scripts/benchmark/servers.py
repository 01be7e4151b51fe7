"""The servers that the benchmarks run on, which are those of scripts/services."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.server import SCRIPTS, Server
from harness.waiting import run

from .database import Database


@dataclass(frozen=True)
class Servers:
    kafka: str
    source: Database
    target: Database
    pg_bin: Path
    # The main process of each server, by the name that it has in reports.
    pids: dict[str, int]


@contextlib.contextmanager
def running_servers() -> Iterator[Servers]:
    folder = Path(tempfile.mkdtemp())
    os.environ["FRESHET_SERVICES"] = str(folder)
    try:
        lines = run(SCRIPTS / "services", "up").splitlines()
        variables = dict(line.split("=", 1) for line in lines)
        # A mirror needs a pg_dump that is as new as the server.
        os.environ["PATH"] = variables["PG_BIN"] + os.pathsep + os.environ["PATH"]
        yield Servers(
            kafka=variables["KAFKA_BOOTSTRAP"],
            source=Database(variables["POSTGRES_SOURCE"], "postgres"),
            target=Database(variables["POSTGRES_TARGET"], "postgres"),
            pg_bin=Path(variables["PG_BIN"]),
            pids={
                "broker": Server("kafka", folder / "kafka").pid(),
                "source": Server("postgres", folder / "source").pid(),
                "target": Server("postgres", folder / "target").pid(),
            },
        )
    finally:
        run(SCRIPTS / "services", "down")
