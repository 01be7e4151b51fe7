"""The test oracle, which checks the target against the model alone and asks Freshet nothing."""

from collections import Counter, defaultdict

from ..violation import Violation
from .databases import Database, StatementFailed
from .model import FIRST_COLUMNS, Event, Row, Table, is_in_subset


def id_of(row: Row) -> int:
    return int(row["id"] or 0)


def format_row(row: Row | None) -> str:
    return "nothing" if row is None else str({name: str(value)[:24] for name, value in sorted(row.items())})


def watch(table: Table, target: Database) -> None:
    """Checks during the run that a row which has reached the target stays there, unless it may be removed."""
    if table.is_being_renamed or not table.is_replicated:
        return
    identity = "freshet_sequence as id" if table.mode == "history" else "id"
    unflagged = " where not freshet_deleted" if table.mode == "soft_delete" else ""
    try:
        present = {id_of(row) for row in target.query(f"select {identity} from {table.name}{unflagged}")}
    except StatementFailed:
        # The table has not been created yet. If it had been, all that was seen in it is gone.
        present = set()
    gone = table.seen_ids - present
    if table.mode != "history":
        gone -= table.removable_ids
    if gone:
        raise Violation(f"{table.name}: rows that should stay have left the target: {sorted(gone)}")
    table.seen_ids |= present


def check(table: Table, target: Database) -> None:
    """Checks all rows of the table. Call it once every change has been replicated."""
    if not table.is_replicated:
        is_at_target = table.name in target.table_names()
        if is_at_target and (not table.has_empty_twin or target.query(f"select id from {table.name}")):
            raise Violation(f"{table.name} is excluded, and yet at the target")
        return
    try:
        found = target.query(f"select * from {table.name}")
    except StatementFailed as error:
        raise Violation(f"{table.name} cannot be read at the target: {error}") from error
    if table.mode == "history":
        check_history(table, sorted(found, key=lambda row: int(row["freshet_sequence"] or 0)))
    else:
        check_rows(table, found)


def note_settled(table: Table) -> None:
    """Nothing is on its way any more, so every row that is at the target must stay from here on."""
    if table.is_being_renamed:
        table.seen_ids.clear()
        table.is_being_renamed = False
    table.removable_ids -= table.rows.keys()
    if table.mode != "history":
        table.seen_ids -= table.rows.keys()
    if table.may_have_subset:
        table.removable_ids |= {row_id for row_id, row in table.rows.items() if not is_in_subset(row)}


def events_by_id(table: Table) -> dict[int, list[Event]]:
    events = defaultdict(list)
    for event in table.events:
        events[id_of(event.row)].append(event)
    return events


def is_version(found: Row, event: Event) -> bool:
    """Whether a row is the event's version. Later rules and schema changes may rightly have skipped other columns."""
    return all(found[column] == event.row[column] for column in ("id", "n", "code", "body"))


def check_rows(table: Table, found_rows: list[Row]) -> None:
    doubled = [row_id for row_id, count in Counter(map(id_of, found_rows)).items() if count > 1]
    if doubled:
        raise Violation(f"{table.name}: rows are doubled at the target: {doubled}")
    found = {id_of(row): row for row in found_rows}
    flagged = {row_id for row_id, row in found.items() if row.pop("freshet_deleted", False)}

    for row_id, expected in table.passing_rows().items():
        row = found.pop(row_id, None)
        if row != expected or row_id in flagged:
            state = "flagged as deleted" if row_id in flagged else format_row(row)
            raise Violation(f"{table.name}: a row is wrong\n  expected {format_row(expected)}\n  found    {state}")
    for own_row in table.own_rows:
        row = found.pop(id_of(own_row), None)
        if row is None or any(row[column] != own_row[column] for column in own_row):
            raise Violation(f"{table.name}: a row of the target's own, {format_row(own_row)}, is now {format_row(row)}")

    for row_id, events in events_by_id(table).items():
        if row_id not in table.rows:
            check_removed_row(table, events, found.pop(row_id, None), row_id in flagged)
    if found:
        raise Violation(f"{table.name}: the target has rows that it should not: {sorted(found)}")


def check_removed_row(table: Table, events: list[Event], found: Row | None, is_flagged: bool) -> None:
    """Checks a row that the source no longer has. Whether the target must keep it depends on the table's mode."""
    last = events[-1]
    row_id = id_of(last.row)
    was_discarded = row_id in table.discarded_ids
    keeps_rows = table.mode in ("keeps_deleted", "soft_delete")
    if found is None:
        has_arrived = row_id in table.seen_ids or (last.must_replicate and not was_discarded)
        if keeps_rows and last.op != "key_change" and has_arrived:
            raise Violation(f"{table.name}: the deleted row {row_id} should have been kept")
        return
    # With its delete discarded, nothing shows that such a row is not the target's own.
    if not keeps_rows and not (table.mode == "own_rows" and was_discarded):
        raise Violation(f"{table.name}: the target still has the row {row_id}, after its {last.op}")
    if table.mode == "soft_delete" and not is_flagged:
        raise Violation(f"{table.name}: the row {row_id} is not flagged, after its {last.op}")
    allowed = [last] if last.must_replicate and last.op != "key_change" and not was_discarded else events
    if not any(is_version(found, event) for event in allowed):
        raise Violation(
            f"{table.name}: a kept row is wrong\n  expected {format_row(last.row)}\n  found    {format_row(found)}"
        )


def check_history(table: Table, found: list[Row]) -> None:
    entries = defaultdict(list)
    for row in found:
        if row["id"] is not None:
            entries[id_of(row)].append(row)
    events = events_by_id(table)
    if entries.keys() - events.keys():
        raise Violation(f"{table.name}: the history has rows that never were: {sorted(entries.keys() - events.keys())}")
    for row_id, row_events in events.items():
        if row_id not in table.discarded_ids:
            check_history_of_row(table, row_events, entries[row_id])


def check_history_of_row(table: Table, events: list[Event], entries: list[Row]) -> None:
    row_id = id_of(events[0].row)
    description = f"{table.name}: the history of {row_id}, {[(entry['freshet_op'], entry['n']) for entry in entries]},"
    written = [entry for entry in entries if entry["freshet_op"] != "delete"]
    for entry in written:
        if not any(is_version(entry, event) for event in events):
            raise Violation(f"{description} has a version that never was: {format_row(entry)}")
    changes = [int(entry["n"] or 0) for entry in written if entry["freshet_op"] != "copy"]
    if changes != sorted(set(changes)):
        raise Violation(f"{description} has a change twice or out of order")
    for event in events:
        if event.must_replicate and event.op in ("insert", "update") and event.row["n"] not in changes:
            raise Violation(f"{description} lacks the {event.op} with n = {event.row['n']}")
        if event.must_replicate and event.op == "delete" and len(written) == len(entries):
            raise Violation(f"{description} lacks the delete")
    if row_id in table.rows and row_id not in table.gap_ids:
        current = table.rows[row_id]
        if not entries or any(entries[-1][name] != current[name] for name in FIRST_COLUMNS if name != "card"):
            raise Violation(f"{description} does not end with the row as it is now, {format_row(current)}")
