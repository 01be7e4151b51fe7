"""A cutover, which may be killed on the way, and is then undone."""

import re
import signal

from harness.waiting import RunFailed

from ...violation import Violation
from .. import writes
from ..databases import StatementFailed
from ..model import Table
from ..settling import has_marker, settle
from ..world import Site, World
from .registry import step
from .waits import send_markers

CRASH_POINTS = ["installed", "prepared", "closed", "drained", "sequences-set", "done"]
CUTOVER = "cutover --yes --apply warehouse"


def check_closed(site: Site) -> None:
    try:
        site.database.run("update beacon set n = n")
    except StatementFailed as error:
        if "freshet cutover" in str(error):
            return
        raise
    raise Violation(f"{site.name} takes writes after a cutover")


def is_rightly_refused(world: World, log: str) -> bool:
    # Another step creates tables that lack the timestamp column.
    has_uncaptured_table = world.setup.method == "timestamp" and "it has no column `n`" in log
    is_for_that_table = has_uncaptured_table and "neither captured nor copied" in log
    # A partition that has been detached with its secrets waits for good, since no rule names it.
    waiting = set(re.findall(r"\.(\w+) waits, because", log))
    is_for_unruled_table = bool(waiting - {table.name for table in world.tables})
    return "still takes writes" in log and ("open exceptions" in log or is_for_that_table or is_for_unruled_table)


@step(weight=4, applies_to=lambda setup, table: setup.topology != "two_way")
def cut_over_and_undo(world: World, _: Table) -> None:
    settle(world)
    writes.write(world)
    first_marker = send_markers(world)
    if world.random.random() < 0.7:
        world.stages.start()
        world.command("status --wait", codes=(0, 3))

    if world.stages.running and world.random.random() < 0.5:
        point = world.folder / f"cutover-{world.random.choice(CRASH_POINTS)}.KILL"
        world.note(f"  kill it at {point.stem}")
        point.touch()
        world.command(CUTOVER, codes=(-signal.SIGKILL, 1))
        point.unlink(missing_ok=True)

    cutover = world.command(CUTOVER, codes=(0, 1))
    if cutover.code == 0:
        for site in world.sites:
            check_closed(site)
            if not has_marker(world.target, site, first_marker):
                raise Violation(f"the cutover has ended before a row of {site.name} has arrived")
    elif not is_rightly_refused(world, cutover.log):
        raise RunFailed(f"the cutover has failed:\n{cutover.log[-1500:]}")

    # Nothing shows that a history has not been written.
    has_history = any(table.mode == "history" for table in world.tables)
    world.command(f"cutover --undo --apply warehouse{' --force' if has_history else ''}")
    world.stages.start()
