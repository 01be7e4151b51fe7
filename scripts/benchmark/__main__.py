"""Runs the chosen measures, and prints their tables as Markdown."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from harness.server import SCRIPTS
from harness.waiting import RunFailed

from . import catch_up, compare, cutover, latency, methods, release, scans
from .report import Options
from .servers import Servers, running_servers

MEASURES: dict[str, Callable[[Servers, Options], None]] = {
    "ledger": catch_up.ledger,
    "bank": catch_up.bank,
    "load": catch_up.load,
    "capture": catch_up.capture,
    "latency": latency.measure,
    "tables": catch_up.tables,
    "growth": catch_up.growth,
    "transaction": catch_up.transaction,
    "parallel": catch_up.parallel,
    "streams": catch_up.streams,
    "release": release.measure,
    "methods": methods.measure,
    "polls": scans.measure,
    "cutover": cutover.measure,
    "compare": compare.measure,
}


def run_measures(names: list[str], options: Options) -> None:
    with running_servers() as servers:
        print(f"PostgreSQL {servers.source.value('show server_version')}, {os.cpu_count()} cores")
        latency.warm_up(servers, options.scale)
        catch_up.warm_up(servers, options.scale)
        for name in names:
            print(f"\n## {name}", flush=True)
            MEASURES[name](servers, options)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description="Measures Freshet beside its peers, in one run.")
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"{', '.join(MEASURES)} (default: all)")
    parser.add_argument("--runs", type=int, default=3, help="runs of each measure (default: 3)")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on all sizes and durations (default: 1)")
    parser.add_argument("--plain", action="store_true", help="leave out rules, conflicts and the distant target")
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="where to write charts (default: nowhere)")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.scale < 0.01 or not set(arguments.measures) <= set(MEASURES):
        parser.error(f"give at least 1 run, a scale of at least 0.01, and measures among {', '.join(MEASURES)}")

    subprocess.run(["cargo", "build", "--locked", "--release"], cwd=SCRIPTS.parent, check=True)
    options = Options(arguments.runs, arguments.scale, arguments.plain, arguments.charts)
    try:
        run_measures(arguments.measures or list(MEASURES), options)
    except RunFailed as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
