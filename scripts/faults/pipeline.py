"""One source, one target and the three stages between them."""

import contextlib
import itertools
import json
import os
import random
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .database import Database
from .proxy import Proxy
from .servers import SCRIPTS, Disk, Servers
from .waiting import Stuck, wait_until

METHODS = ("redo", "trigger", "timestamp", "diff")
QUEUES = ("kafka", "embedded")
STAGES = ("capture", "staging", "apply")
RULES = {
    "capture": 'transform("public.catalog", |row| { row.card = row.card.mask(4); row });\n',
    "staging": 'exclude("public.noise");\n',
    "apply": 'rename_table("public.orders", "purchases");\n',
}
POLLING = 'interval = "1s"\nstate = "spill/shop.state"\n'
METHOD_SETTINGS = {"timestamp": POLLING + 'timestamp_column = "updated_at"\nkey_interval = "10s"', "diff": POLLING}
NUMBERS = itertools.count(1)


class Process:
    def __init__(self, folder: Path, *command: str) -> None:
        self.home = folder / "processes" / f"{next(NUMBERS):05}-{command[0]}"
        self.home.mkdir(parents=True)
        variables = os.environ | {"FRESHET_CRASH_POINTS": str(self.home), "TMPDIR": str(folder / "spill")}
        with (self.home / "log").open("w") as log:
            self.child = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)

    def log(self) -> str:
        return (self.home / "log").read_text(errors="replace")

    def is_running(self) -> bool:
        return self.child.poll() is None

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


class Pipeline:
    def __init__(self, method: str, queue: str, servers: Servers, seed: int, folder: Path) -> None:
        self.method, self.queue, self.servers, self.name = method, queue, servers, f"{method}_{queue}"
        self.folder, self.random = folder / self.name, random.Random(f"{seed} {self.name}")
        self.source, self.target = Database(servers.source.url(self.name)), Database(servers.target.url(self.name))
        self.proxies = {"source": Proxy(servers.source.port), "target": Proxy(servers.target.port)}
        self.disks: dict[str, Disk] = {}
        # Those that must not end by themselves.
        self.stages: dict[str, Process] = {}
        self.started: list[Process] = []
        # What a background thread has found wrong.
        self.alarm: Exception | None = None

    @property
    def is_polled(self) -> bool:
        return self.method in METHOD_SETTINGS

    @property
    def publishes(self) -> bool:
        return self.name == "redo_kafka"

    def configuration(self) -> str:
        kafka = f'kafka = "{self.servers.kafka.bootstrap}"\nkeep = "60s"'
        delta = '[[apply.warehouse.conflict]]\ntable = "public.tally"\nmethod = "delta"\ncolumns = ["n"]'
        return f"""
[queue]
{kafka if self.queue == "kafka" else 'file = "queue/freshet.queue"'}
prefix = "{self.name}"

[capture.shop]
source = "{self.servers.source.url(self.name, self.proxies["source"].port)}"
method = "{self.method}"
tables = ["public.*"]
rules = "capture.rhai"
{METHOD_SETTINGS.get(self.method, "")}

[staging.outbound]
from = ["shop"]
rules = "staging.rhai"
{"publish = { schemas = false, partitions = 2 }" if self.publishes else ""}

[apply.warehouse]
from = "outbound"
target = "{self.servers.target.url(self.name, self.proxies["target"].port)}"
rules = "apply.rhai"
parallelism = {2 if self.name in ("redo_kafka", "trigger_embedded") else 1}

[[apply.warehouse.table]]
table = "public.relay"
mode = "history"

{"" if self.method == "timestamp" else delta}
"""

    def mount(self, cleanup: contextlib.ExitStack) -> None:
        self.disks = {name: Disk(self.folder / name, cleanup) for name in ("queue", "spill")}
        cleanup.callback(self.kill_all)

    def set_up(self) -> None:
        for server in (self.servers.source, self.servers.target):
            Database(server.url("postgres")).run(f"create database {self.name}")
        for file in ("workloads/schema.sql", "faults/source.sql"):
            self.source.run((SCRIPTS / file).read_text())
        self.target.run((SCRIPTS / "faults/target.sql").read_text())
        (self.folder / "freshet.toml").write_text(self.configuration())
        for stage, rules in RULES.items():
            (self.folder / f"{stage}.rhai").write_text(rules)
        self.freshet("setup")
        for stage in STAGES:
            self.start(stage)

    def spawn(self, *command: str) -> Process:
        self.started = [*filter(Process.is_running, self.started), Process(self.folder, *command)]
        return self.started[-1]

    def start(self, stage: str) -> None:
        self.stages[stage] = self.spawn(f"freshet-{stage}")

    def kill(self, stage: str) -> None:
        self.raise_alarms()
        self.stages.pop(stage).kill()

    def kill_all(self) -> None:
        for process in self.started:
            process.kill()

    def freshet(self, *arguments: str) -> str:
        """Tries until it is done, as an operator would while a server comes back."""
        tries: list[subprocess.CompletedProcess[str]] = []

        def is_done() -> bool:
            tries.append(subprocess.run(["freshet", *arguments], cwd=self.folder, capture_output=True, text=True))
            with (self.folder / "commands.log").open("a") as log:
                log.write(f"freshet {' '.join(arguments)}: {tries[-1].returncode}\n{tries[-1].stderr}")
            return tries[-1].returncode in (0, 3)

        self.wait_until(f"`freshet {' '.join(arguments)}`", is_done, pause=1)
        return tries[-1].stdout

    def status(self) -> Any:
        return json.loads(self.freshet("status", "--json"))

    def raise_alarms(self) -> None:
        if self.alarm:
            raise self.alarm
        for stage, process in self.stages.items():
            if not process.is_running():
                raise Stuck(f"{stage} has ended by itself with {process.child.returncode}:\n{process.log()[-2000:]}")

    def wait_until(self, what: str, holds: Callable[[], object], pause: float = 0.1) -> None:
        def watchfully() -> object:
            self.raise_alarms()
            return holds()

        wait_until(what, watchfully, pause)
