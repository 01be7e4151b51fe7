"""One seed's databases, programs and model, and the means by which steps act on them."""

import contextlib
import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from ..waiting import Stuck, Violation
from . import oracle
from .databases import Database, Postgres, Refused, Sqlite
from .rules import rule_file
from .setup import Setup
from .stages import Stages

PATIENCE_SECONDS = 60
TICK_SECONDS = 0.04


@dataclass
class Site:
    """A source. Its name is that of its capture."""

    name: str
    number: int
    database: Database


@dataclass
class Result:
    code: int
    output: str
    log: str


class World:
    def __init__(self, setup: Setup, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.setup = setup
        self.folder = folder
        self.prefix = f"mixed{setup.seed}_{os.getpid()}"
        self.random = Random(f"{setup.seed} start")
        self.numbers = itertools.count(1)
        self.beacons = itertools.count(1)
        self.tables = [setup.draw_table(f"t{number}", self.random) for number in (1, 2, 3)]
        self.first_tables = [repr(table) for table in self.tables]
        # Until a step gives cause for one, any exception is a false one.
        self.expects_exceptions = False
        self.has_flowed = False
        self.notes: list[str] = []
        # Kept in memory, since they have the secret.
        self.statements: list[str] = []

        self.sites = []
        for number, name in enumerate(setup.captures):
            self.sites.append(Site(name, number, self.create_database(setup.source, "POSTGRES_SOURCE", name, cleanup)))
        self.writing_sites = self.sites
        if setup.topology == "two_way":
            self.targets = [site.database for site in reversed(self.sites)]
        else:
            self.targets = [self.create_database(setup.target, "POSTGRES_TARGET", "target", cleanup)]
        (folder / "spill").mkdir()
        self.stages = Stages(setup, folder)
        cleanup.callback(self.stages.kill_all)

    def create_database(self, dialect: str, server: str, name: str, cleanup: contextlib.ExitStack) -> Database:
        if dialect == "sqlite":
            return Sqlite(self.folder / f"{name}.db", cleanup)
        return Postgres(os.environ[server], f"{self.prefix}_{name}", cleanup)

    @property
    def target(self) -> Database:
        return self.targets[0]

    def site_of(self, row_id: int) -> Site:
        return self.sites[row_id % len(self.sites)]

    def note(self, text: str) -> None:
        """Adds a line to the story that a failure prints."""
        self.notes.append(text)
        self.record(f"-- {text}")

    def record(self, text: str) -> None:
        now = time.time()
        self.statements.append(f"{time.strftime('%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03} {text}")

    def at_source(self, site: Site, *statements: str) -> None:
        """One transaction. The model makes only statements that succeed without Freshet."""
        shown = "; ".join(statement[:240] for statement in statements)
        self.record(f"{site.name}: {shown}")
        try:
            site.database.run(*statements)
        except Refused as error:
            raise Violation(f"a statement of the source's has failed: {error}\n  {shown}") from error

    def alter_sources(self, *statements: str) -> None:
        self.note(f"  {'; '.join(statement[:100] for statement in statements[:6])}")
        for site in self.sites:
            self.at_source(site, *statements)

    def at_target(self, statement: str) -> None:
        """The target may not have the table yet, and then nothing happens."""
        try:
            self.target.run(statement)
            self.record(f"target: {statement[:240]}")
        except Refused as error:
            self.record(f"target, in vain: {statement[:240]}: {error}")

    def save(self, name: str, text: str) -> bool:
        """Replaces a file at one stroke. False if it had that text already."""
        path = self.folder / name
        if path.exists() and path.read_text() == text:
            return False
        draft = path.with_suffix(".draft")
        draft.write_text(text)
        draft.replace(path)
        return True

    def save_configuration(self) -> None:
        urls = {site.name: site.database.url for site in self.sites} | {"target": self.target.url}
        self.save("freshet.toml", self.setup.configuration(self.prefix, urls, self.tables))

    def save_rules(self) -> list[str]:
        """Gives the stages whose rules have changed."""
        changed = []
        for stage in self.setup.entries:
            if self.save(f"{stage}.rhai", rule_file(stage, self.setup.hiding_stage, self.tables)):
                changed.append(stage)
        return changed

    def tick(self) -> None:
        """Lets a moment pass, and looks at the stages and the target."""
        time.sleep(TICK_SECONDS)
        self.stages.supervise()
        for table in self.tables:
            oracle.watch(table, self.target)

    def wait_until(self, what: str, holds: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not holds():
            if time.monotonic() > deadline:
                logs = "".join(process.log()[-900:] for process in self.stages.running.values())
                raise Stuck(f"gave up waiting for {what}. The stages' logs end:\n{logs}")
            self.tick()

    def command(self, line: str, codes: tuple[int, ...] = (0,), meanwhile: Callable[[], object] = bool) -> Result:
        """Runs `freshet`, which must exit with one of the codes."""
        self.record(f"freshet {line}")
        variables = os.environ | {"TMPDIR": str(self.folder / "spill")}
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            child = subprocess.Popen(
                ["freshet", *line.split()], cwd=self.folder, env=variables, stdout=output, stderr=errors
            )
            try:
                meanwhile()
                self.wait_until(f"`freshet {line}`", lambda: child.poll() is not None)
            finally:
                child.kill()
                code = child.wait()
                output.seek(0)
                errors.seek(0)
                result = Result(code, output.read(), errors.read())
                said = result.output + result.log
                with (self.folder / "commands.log").open("a") as log:
                    log.write(f"$ freshet {line}\n{said}exit {code}\n\n")
        if code not in codes:
            raise Stuck(f"`freshet {line}` has exited with {code}:\n{said[-1500:]}")
        return result

    def keep_evidence(self, report: str) -> None:
        self.stages.kill_all()
        (self.folder / "report.txt").write_text(report)
        (self.folder / "statements.txt").write_text("\n".join(self.statements) + "\n")
        for database in {*self.targets, *(site.database for site in self.sites)}:
            database.save(self.folder)
