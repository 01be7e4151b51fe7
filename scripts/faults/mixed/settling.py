"""Brings the pipeline to rest as an operator would, and then has the oracle judge it.

It only undoes the causes of exceptions that steps have planted, and does what an exception's message says. It never
reloads or repairs of its own accord, since that would hide a loss.
"""

import json
import re
import time
from typing import Any

from ..violation import Violation
from . import leaks, oracle
from .databases import Database, StatementFailed
from .world import Site, World

MARKER_TABLE = "create table beacon (id integer primary key, n integer)"
MARKER_INTERVAL_SECONDS = 0.4
# The end of a note that a step has changed at the target, and that the operator changes back.
TAMPERED = " (tampered)"
RULES_SECONDS = 5
MAX_ROUNDS = 8


def has_marker(target: Database, site: Site, first: int) -> bool:
    try:
        return bool(target.query(f"select id from beacon where n >= {first} and id % 2 = {site.number}"))
    except StatementFailed:
        return False


def wait_for_flow(world: World) -> None:
    """Waits until a new row of each source has arrived. A poll may put one into an exception, so it sends several."""
    first = next(world.marker_numbers)
    next_sending = 0.0

    def has_flowed() -> bool:
        nonlocal next_sending
        awaited = [
            site for site in world.sites if not has_marker(world.targets[site.number % len(world.targets)], site, first)
        ]
        if time.monotonic() > next_sending:
            next_sending = time.monotonic() + MARKER_INTERVAL_SECONDS
            for site in awaited:
                n = next(world.marker_numbers)
                world.at_source(site, f"insert into beacon values ({2 * n + site.number}, {n})")
        return not awaited

    world.wait_until("a new row to arrive", has_flowed)
    world.has_flowed = True


def put_rules_into_effect(world: World) -> None:
    if not world.stages.running:
        world.save_rules()
        return
    logged = {stage: len(world.stages.of(stage).log()) for stage in world.setup.entries}
    for stage in world.save_rules():
        wait_for_rules(world, stage, logged[stage])


def wait_for_rules(world: World, stage: str, logged: int) -> None:
    process = world.stages.of(stage)
    deadline = time.monotonic() + RULES_SECONDS
    awaited = [f"entry={entry}}}: new rules are in effect" for entry in world.setup.entries[stage]]
    while world.stages.of(stage) is process and not all(line in process.log()[logged:] for line in awaited):
        world.tick()
        # A process that was only starting has read the new file, or parts of it have, and says nothing.
        if time.monotonic() > deadline:
            world.stages.restart(stage)


def open_exceptions(world: World) -> list[Any]:
    return list(json.loads(world.command("exceptions list --json", codes=(0, 3)).output))


def remove_causes(world: World) -> None:
    """Removes the causes of exceptions that steps have planted."""
    for name in world.target.table_names():
        if name != "beacon":
            world.at_target(f"update {name} set note = replace(note, '{TAMPERED}', '') where note like '%{TAMPERED}'")
    for table in world.tables:
        table.failing_id = None
    put_rules_into_effect(world)


def opt_in(world: World) -> None:
    if world.setup.follows_all_schema_changes:
        return
    world.note("  opt in to all schema changes")
    world.setup.follows_all_schema_changes = True
    world.save_configuration()
    if world.stages.running:
        world.stages.restart("apply")


def discard_and_reload(world: World, exception: Any) -> None:
    """Gives a transaction up, and brings the tables that it touched back in line."""
    touched = set()
    for change in exception["changes"]:
        name = change["table"].split(".")[-1]
        ids = {row["id"] for row in (change.get("old"), change.get("new")) if row and "id" in row}
        for table in world.tables:
            if name in (table.name, *table.former_names):
                touched.add(table.name)
                table.discarded_ids |= ids
    world.note(f"  discard {exception['id']} ({exception['kind']}), and reload {sorted(touched)}")
    # A reload may have closed it meanwhile.
    world.command(f"exceptions discard {exception['id']}", codes=(0, 1, 3))
    if touched:
        world.command(f"reload {' '.join(sorted(touched))}")


def add_own_column(world: World, name: str, column: str) -> None:
    for table in world.tables:
        if table.name == name and table.mode == "own_rows":
            world.at_target(f"alter table {name} add column {column} {table.columns[column]}")


def follows_discarded_change(world: World, exception: Any, name: str) -> bool:
    """Whether a change fails because an earlier one was discarded, under a former name that reloads do not cover."""
    if exception["kind"] not in ("row_differs", "row_missing"):
        return False
    row_id = exception["key"].get("id")
    return any(name in table.former_names and row_id in table.discarded_ids for table in world.tables)


def follow_advice(world: World, exceptions: list[Any]) -> None:
    for exception in exceptions:
        if exception["kind"] == "schema_change":
            opt_in(world)
        if not world.setup.can_remove_partitions and "Discard this, then run `freshet reload`" in exception["error"]:
            discard_and_reload(world, exception)
        name = (exception["table"] or "").split(".")[-1]
        if follows_discarded_change(world, exception, name):
            discard_and_reload(world, exception)
        if missing := re.search(r"has no column (\w+)\. Add it", exception["error"]):
            add_own_column(world, name, missing[1])
        is_in_gap = any(table.name == name and table.is_in_gap for table in world.tables)
        if exception["kind"] == "row_missing" and is_in_gap and world.setup.topology == "two_way":
            world.note(f"  overwrite with {exception['id']}, as `recover` advises")
            world.command(f"exceptions retry --overwrite {exception['id']}", codes=(0, 3))
        is_in_way = exception["kind"] == "constraint" and "out of date, reload the table" in exception["error"]
        is_missed = exception["kind"] == "row_missing" and any(
            table.name == name and table.may_miss_entering_rows for table in world.tables
        )
        if is_in_way or is_missed:
            world.note(f"  reload {name}, to cure {exception['id']}")
            world.command(f"reload {name}")


def allow_waiting_tables(world: World, log: str) -> bool:
    """Allows the waiting tables that have cause to wait, as they are or seem renamed. Returns whether any was new."""
    suspects = [table for table in world.tables if table.is_being_renamed or table.may_wait]
    waiting = [table for table in suspects if f".{table.name} waits" in log]
    newly_allowed = [table for table in waiting if not table.is_allowed]
    for table in newly_allowed:
        world.note(f"  allow {table.name}")
        table.is_allowed = True
    world.save_rules()
    return bool(newly_allowed)


def describe_exceptions(exceptions: list[Any]) -> str:
    lines = [
        f"{exception['id']} {exception['kind']} {exception['table']} {exception['key']}: {exception['error']}"
        for exception in exceptions
    ]
    return "\n  ".join(lines[:5])


def remove_causes_and_retry(world: World, exceptions: list[Any]) -> None:
    # The search comes before a retry removes what the exceptions have stored.
    leaks.search_files_and_target(world)
    remove_causes(world)
    follow_advice(world, exceptions)
    world.command("exceptions retry --all", codes=(0, 3))


def catch_up_and_check(world: World) -> None:
    """Replicates all that is left, closes the exceptions and checks the target. Call it while the stages are down."""
    if world.expects_exceptions:
        # Most exceptions can be retried at once, which spares a round.
        remove_causes_and_retry(world, [])
    for _ in range(MAX_ROUNDS):
        once = world.command("run --once", codes=(0, 3))
        if allow_waiting_tables(world, once.log):
            continue
        # The tables that no rule names may wait for good.
        exceptions = open_exceptions(world) if once.code == 3 else []
        if not exceptions:
            break
        if not world.expects_exceptions:
            raise Violation(f"there are exceptions without a cause:\n  {describe_exceptions(exceptions)}")
        remove_causes_and_retry(world, exceptions)
    else:
        raise Violation(
            f"exceptions stay open, though their causes are mended:\n  {describe_exceptions(open_exceptions(world))}"
        )
    leaks.search_files_and_target(world)
    for table in world.tables:
        for target in world.targets:
            oracle.check(table, target)
        oracle.note_settled(table)
        table.reports_every_change = not world.setup.is_polled
    world.expects_exceptions = any(table.has_subset and table.may_miss_entering_rows for table in world.tables)


def settle(world: World) -> None:
    """Brings the pipeline to rest and checks the target. It leaves the stages down."""
    # The running stages go first, since a new process could hide that they were stuck.
    wait_for_flow(world)
    world.stages.stop_all()
    catch_up_and_check(world)
