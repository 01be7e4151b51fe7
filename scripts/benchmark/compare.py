"""Times `freshet compare` beside dumping one side, and measures its memory with one long value."""

import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.waiting import RunFailed, run

from .cutover import FILL, time_dump
from .database import WORKLOADS, Database
from .peers import BINARIES
from .report import Options, print_table
from .servers import Servers

ROWS = 1_000_000
DIFFERING_ROWS = 100
SMALL_TABLES = 300
SMALL_TABLE_ROWS = 100
VALUE_BYTES = 200_000_000
CONFIG = """
[queue]
{queue}
prefix = "compare{name}"

[capture.shop]
source = "{source}"
tables = ["public.*"]
copy = false

[apply.warehouse]
from = "shop"
target = "{target}"
rules = "apply.rhai"
"""
NO_RULES = "// No rules."
# This changes no value, but only reading the rows can show that.
TRANSFORM = 'transform("*", |row| {{ row.{column} = row.{column}.to_upper(); row }});'


@dataclass(frozen=True)
class Comparison:
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Pipeline:
    source: Database
    target: Database
    folder: Path

    def command(self, *arguments: str) -> list[str | Path]:
        return [BINARIES / "freshet", "-c", self.folder / "freshet.toml", *arguments]

    def set_rules(self, rules: str) -> None:
        (self.folder / "apply.rhai").write_text(rules)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        stages = subprocess.Popen(self.command("run"), stderr=subprocess.DEVNULL)
        try:
            run(*self.command("status", "--wait"))
            yield
        finally:
            stages.terminate()
            stages.wait()

    def compare(self, rows: int, differing: int = 0) -> Comparison:
        """Fails unless each end has so many rows, of which so many differ."""
        output = self.folder / "report.json"
        peak = self.folder / "peak"
        # GNU time starts the command, because a child of this process would inherit its peak memory.
        timer: list[str | Path] = ["/usr/bin/time", "--quiet", "--output", peak, "--format", "%M"]
        with output.open("w") as file:
            started = time.monotonic()
            process = subprocess.run([*timer, *self.command("compare", "--json")], stdout=file, check=False)
            seconds = time.monotonic() - started
        if process.returncode != (3 if differing else 0):
            raise RunFailed(f"compare has exited with {process.returncode}")

        # The differences are left unread, since they may hold the long value.
        summary = run("sed", "-n", '/^"tables"/,$p', output)
        tables = json.loads("{" + summary)["tables"]
        expected = {"source_rows": rows, "target_rows": rows, "differing": differing, "missing": 0, "changing": 0}
        found = {count: sum(table[count] for table in tables) for count in expected}
        if found != expected:
            raise RunFailed(f"compare has found {found}, and not {expected}")
        return Comparison(seconds, int(peak.read_text()) * 1024 / 1e6)


@contextlib.contextmanager
def equal_ends(servers: Servers, statements: list[str], queue: str = "") -> Iterator[Pipeline]:
    """Fills both ends with the same statements, which is quicker than a copy."""
    with (
        servers.source.new_database() as source,
        servers.target.new_database() as target,
        tempfile.TemporaryDirectory() as folder,
    ):
        for database in (source, target):
            database.run(*statements, "vacuum analyze")
        pipeline = Pipeline(source, target, Path(folder))
        config = CONFIG.format(queue=queue, name=source.name, source=source.url, target=target.url)
        (pipeline.folder / "freshet.toml").write_text(config)
        pipeline.set_rules(NO_RULES)
        run(*pipeline.command("setup"))
        try:
            run(*pipeline.command("run", "--once"))
            yield pipeline
        finally:
            run(*pipeline.command("teardown"))


def time_beside_dump(servers: Servers, pipeline: Pipeline, runs: int, rows: int, differing: int = 0) -> list[str]:
    dumps, comparisons = [], []
    for _ in range(runs):
        dumps.append(time_dump(servers, pipeline.source, pipeline.folder))
        comparisons.append(pipeline.compare(rows, differing).seconds)
    ratios = [comparison / dump for comparison, dump in zip(comparisons, dumps, strict=True)]
    seconds = [f"{statistics.median(times):.2f}" for times in (comparisons, dumps)]
    return [f"{rows:,}", *seconds, f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"]


def time_large_table(servers: Servers, options: Options) -> Iterator[list[str]]:
    rows = round(ROWS * options.scale)
    statements = [(WORKLOADS / file).read_text() for file in ("schema.sql", "generate.sql")]
    statements += [f"call prefill({rows})", "drop table branch, teller, account, history"]
    with equal_ends(servers, statements) as pipeline:
        yield ["One table", *time_beside_dump(servers, pipeline, options.runs, rows)]
        with pipeline.running():
            yield ["The same, stages running", *time_beside_dump(servers, pipeline, options.runs, rows)]

        pipeline.set_rules(TRANSFORM.format(column="txn_type_cd"))
        yield ["The same, with a transform", *time_beside_dump(servers, pipeline, options.runs, rows)]
        pipeline.set_rules(NO_RULES)

        step = rows // DIFFERING_ROWS
        pipeline.target.run(f"update acc_transaction set amount = amount + 1 where txn_id % {step} = 0")
        differing = rows // step
        yield [
            f"The same, {differing} rows differ",
            *time_beside_dump(servers, pipeline, options.runs, rows, differing),
        ]


def time_small_tables(servers: Servers, options: Options) -> Iterator[list[str]]:
    tables = round(SMALL_TABLES * options.scale)
    rows = tables * SMALL_TABLE_ROWS
    fill = FILL.format(tables=tables, rows=SMALL_TABLE_ROWS).replace("now()", "timestamptz ''2026-01-01 UTC''")
    with equal_ends(servers, [fill]) as pipeline:
        yield [f"{tables} tables", *time_beside_dump(servers, pipeline, options.runs, rows)]
    with equal_ends(servers, [fill], f'kafka = "{servers.kafka}"') as pipeline, pipeline.running():
        yield ["The same, stages running on Kafka", *time_beside_dump(servers, pipeline, options.runs, rows)]


def measure_memory(servers: Servers, value_bytes: int) -> Iterator[list[str]]:
    statements = [
        "create table document (id int primary key, state text, body text)",
        f"insert into document values (1, 'NEW', repeat('x', {value_bytes}))",
    ]
    with equal_ends(servers, statements) as pipeline:
        yield ["Equal", f"{pipeline.compare(1).megabytes:.0f}"]
        pipeline.set_rules(TRANSFORM.format(column="state"))
        yield ["Equal, with a transform", f"{pipeline.compare(1).megabytes:.0f}"]
        pipeline.set_rules(NO_RULES)
        pipeline.target.run("update document set body = body || 'y'")
        yield ["Differing", f"{pipeline.compare(1, differing=1).megabytes:.0f}"]


def measure(servers: Servers, options: Options) -> None:
    times = [*time_large_table(servers, options), *time_small_tables(servers, options)]
    print_table(["Compared", "Rows", "compare, s", "pg_dump -a, s", "Ratio (range)"], times)
    value_bytes = round(VALUE_BYTES * options.scale)
    print_table([f"A value of {value_bytes / 1e6:.0f} MB", "Peak, MB"], measure_memory(servers, value_bytes))
