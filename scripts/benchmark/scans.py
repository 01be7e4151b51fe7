"""Times the polls that read a whole table, beside dumping the same rows."""

import json
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.waiting import RunFailed, run

from .database import Database
from .peers import BINARIES
from .report import Options, print_table
from .servers import Servers

ROWS = 1_000_000
METHODS = {"diff": "", "timestamp": 'timestamp_column = "txn_date"'}
CONFIG = """
[queue]
kafka = "{kafka}"
prefix = "{source.name}"
[capture.{method}]
source = "{source.url}"
tables = ["public.acc_transaction"]
method = "{method}"
interval = "1h"
{settings}
"""
# Each returns the operations and keys that a poll must find. Together they change one row in a thousand.
CHANGES = (
    """update acc_transaction set amount = amount + 1, txn_date = now()
       where txn_id % 10000 in (3, 1117, 2311, 3719, 5003, 6229, 7411, 8893) returning 'update', txn_id""",
    "delete from acc_transaction where txn_id % 10000 = 4567 returning 'delete', txn_id",
    """insert into acc_transaction select -txn_id, amount, now(), now(), 'CDT', account_id from acc_transaction
       where txn_id % 10000 = 9 returning 'insert', txn_id""",
)
TIMESTAMP_OPERATIONS = {"update": "upsert", "insert": "upsert", "delete": "erase"}


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    mebibytes: float


def cost_of(folder: Path, *command: str | Path) -> Cost:
    """GNU time starts the command, because a child of this process would inherit its peak memory."""
    report = folder / "usage"
    started = time.monotonic()
    run("/usr/bin/time", "--output", report, "--format", "%U %S %M", *command)
    seconds = time.monotonic() - started
    user, system, kibibytes = map(float, report.read_text().split())
    return Cost(seconds, user + system, kibibytes / 1024)


class Capture:
    """A polling capture that runs alone, into Kafka."""

    def __init__(self, servers: Servers, source: Database, folder: Path, method: str) -> None:
        self.method = method
        self.folder = folder
        config = folder / f"{method}.toml"
        config.write_text(CONFIG.format(kafka=servers.kafka, source=source, method=method, settings=METHODS[method]))
        self.freshet: list[str | Path] = [BINARIES / "freshet", "-c", config]
        run(*self.freshet, "setup")

    def poll(self) -> Cost:
        return cost_of(self.folder, *self.freshet, "run", "--once")

    def check(self, copied_rows: int, changes: list[tuple[str, int]]) -> None:
        """Fails unless the topic has the copy's rows, and then exactly these changes."""
        if self.method == "timestamp":
            changes = [(TIMESTAMP_OPERATIONS[operation], key) for operation, key in changes]
        copied = 0
        found = []
        for line in run(*self.freshet, "tail", self.method).splitlines():
            if '"transaction":"copy"' in line:
                copied += '"op":"upsert"' in line
                continue
            change = json.loads(line)
            if row := change.get("new") or change.get("old"):
                found.append((change["op"], row["txn_id"]))
        if copied != copied_rows or sorted(found) != sorted(changes):
            raise RunFailed(
                f"{self.method} has sent {copied} rows and {len(found)} changes, "
                f"which are not the source's {copied_rows} and {len(changes)}"
            )


def run_polls(servers: Servers, source: Database, folder: Path, rows: int) -> dict[str, Cost]:
    source.load("schema.sql", "generate.sql")
    source.run(f"call prefill({rows})", "create index on acc_transaction (txn_date)", "vacuum analyze", "checkpoint")
    diff = Capture(servers, source, folder, "diff")
    timestamp = Capture(servers, source, folder, "timestamp")
    costs = {"`diff`: the first poll and the copy": diff.poll()}
    costs["`timestamp`: the first poll and the copy"] = timestamp.poll()

    changes = [(operation, key) for statement in CHANGES for operation, key in source.rows(statement)]
    dump = ("--data-only", "--table", "acc_transaction", "--file", str(folder / "dump.sql"), source.url)
    costs["`pg_dump -a`"] = cost_of(folder, servers.pg_bin / "pg_dump", *dump)
    costs["`diff`: 0.1% changed"] = diff.poll()
    costs["`timestamp`: 0.1% changed, with the scan for deletes"] = timestamp.poll()

    for capture in (diff, timestamp):
        capture.check(rows, changes)
        run(*capture.freshet, "teardown")
    return costs


def measure(servers: Servers, options: Options) -> None:
    rows = round(ROWS * options.scale)
    runs = []
    for _ in range(options.runs):
        with servers.source.new_database() as source, tempfile.TemporaryDirectory() as folder:
            runs.append(run_polls(servers, source, Path(folder), rows))

    table = []
    for label in runs[0]:
        ratios = [costs[label].seconds / costs["`pg_dump -a`"].seconds for costs in runs]
        table.append(
            [
                label,
                f"{statistics.median(costs[label].seconds for costs in runs):.2f}",
                f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
                f"{statistics.median(costs[label].cpu_seconds for costs in runs):.2f}",
                f"{max(costs[label].mebibytes for costs in runs):.0f}",
            ]
        )
    print_table([f"{rows:,} rows", "Seconds", "Ratio to the dump (range)", "Own CPU, s", "Peak MiB"], table)
