"""The application's transactions. Each kind of write changes the model, and returns the statements that do the same."""

from collections.abc import Callable

from .model import IDS_PER_PARTITION, SECRET, Row, Table, insert_statement, literal
from .world import Site, World

# PostgreSQL stores a value of this size out of line, and does not log it again unless it changes.
TOAST_BYTES = 4_000
# Four rows of this size fill a chunk of a copy.
LARGE_ROW_BYTES = 140_000


def new_id(world: World, table: Table, site: Site, partition: int | None = None) -> int:
    if partition is None:
        partition = world.random.choice(table.partitions or [0, 1, 2])
    return partition * IDS_PER_PARTITION + 2 * next(world.numbers) + site.number


def new_body(world: World, size: int) -> str:
    # A letter comes first, so that SQLite never takes the text for a number.
    return "x" + world.random.randbytes(size // 2).hex()


def new_row(world: World, table: Table, row_id: int) -> Row:
    n = next(world.numbers)
    card = f"{'open' if table.hiding == 'nothing' else SECRET}-{n:06}"
    body = world.random.choice([None, "short", new_body(world, TOAST_BYTES)])
    row: Row = {"id": row_id, "n": n, "code": n, "note": f"note {n}", "card": card, "body": body}
    return row | {column: added_value(table, column, n) for column in table.added_columns}


def added_value(table: Table, column: str, n: int) -> int | str:
    if labels := table.labels.get(table.columns[column]):
        return labels[n % len(labels)]
    return f"value {n}" if table.columns[column] == "text" else n


def pick_ids(world: World, table: Table, site: Site, count: int) -> list[int]:
    """Picks `count` of the site's rows, or none if it has too few."""
    reserved = table.reserved_ids | table.contended_ids
    ids = [row_id for row_id in table.rows if world.site_of(row_id) is site and row_id not in reserved]
    return world.random.sample(ids, count) if len(ids) >= count else []


def change(world: World, table: Table, row_id: int, values: Row) -> str:
    values = values | {"n": next(world.numbers)}
    table.put("update", row_id, table.rows[row_id] | values)
    assignments = ", ".join(f"{column} = {literal(value)}" for column, value in values.items())
    return f"update {table.name} set {assignments} where id = {row_id}"


def insert(world: World, table: Table, site: Site) -> list[str]:
    row_id = new_id(world, table, site)
    table.put("insert", row_id, new_row(world, table, row_id))
    return [insert_statement(table.name, table.rows[row_id])]


def update(world: World, table: Table, site: Site) -> list[str]:
    fresh = new_row(world, table, 0)
    column = world.random.choice(["note", "card", "body", *table.added_columns])
    return [change(world, table, row_id, {column: fresh[column]}) for row_id in pick_ids(world, table, site, 1)]


def delete(world: World, table: Table, site: Site) -> list[str]:
    ids = pick_ids(world, table, site, 1)
    for row_id in ids:
        table.remove("delete", row_id)
    return [f"delete from {table.name} where id = {row_id}" for row_id in ids]


def change_key(world: World, table: Table, site: Site) -> list[str]:
    """Changes a row's key. In a partitioned table, that often moves the row to another partition."""
    statements = []
    for old_id in pick_ids(world, table, site, 1):
        row_id = new_id(world, table, site)
        n = next(world.numbers)
        row = table.rows[old_id] | {"id": row_id, "n": n}
        table.remove("key_change", old_id)
        table.put("update", row_id, row)
        statements.append(f"update {table.name} set id = {row_id}, n = {n} where id = {old_id}")
    return statements


def swap_unique_values(world: World, table: Table, site: Site) -> list[str]:
    ids = pick_ids(world, table, site, 2)
    if not ids:
        return []
    first, second = ids
    first_code = table.rows[first]["code"]
    second_code = table.rows[second]["code"]
    return [
        change(world, table, first, {"code": -next(world.numbers)}),
        change(world, table, second, {"code": first_code}),
        change(world, table, first, {"code": second_code}),
    ]


def swap_deferred_keys(world: World, table: Table, site: Site) -> list[str]:
    ids = pick_ids(world, table, site, 2)
    if not ids or table.key != "deferrable":
        return []
    first, second = ids
    n = next(world.numbers)
    first_row = table.rows[first]
    table.put("update", first, table.rows[second] | {"id": first, "n": n})
    table.put("update", second, first_row | {"id": second, "n": n})
    return [f"update {table.name} set id = {first + second} - id, n = {n} where id in ({first}, {second})"]


def roll_back(world: World, table: Table, site: Site) -> list[str]:
    ids = pick_ids(world, table, site, 1)
    deletes = [f"delete from {table.name} where id = {row_id}" for row_id in ids]
    return ["savepoint undone", *deletes, "rollback to undone"]


WRITES: dict[Callable[[World, Table, Site], list[str]], int] = {
    insert: 30,
    update: 30,
    delete: 14,
    change_key: 10,
    swap_unique_values: 8,
    swap_deferred_keys: 5,
    roll_back: 3,
}


def has_defined_result(world: World, table: Table, kind: Callable[[World, Table, Site], list[str]]) -> bool:
    """Whether there is one right outcome of such a write, if it is only a copy that brings it."""
    if not table.is_in_gap:
        return True
    if world.setup.topology == "two_way":
        # Nothing tells a row that one site has removed from a row that the other has added.
        return kind in (insert, update, roll_back)
    if table.mode == "keeps_deleted":
        # A row that is kept would stand in the way of the one that has taken over its unique value.
        return kind not in (change_key, swap_unique_values)
    return True


def transaction(world: World) -> None:
    site = world.random.choice(world.writing_sites)
    statements = []
    for kind in world.random.choices(list(WRITES), list(WRITES.values()), k=world.random.randint(1, 3)):
        table = world.random.choice(world.tables)
        if has_defined_result(world, table, kind):
            statements += kind(world, table, site)
    if statements:
        # Outside a transaction block, PostgreSQL refuses a savepoint.
        block = ["begin", *statements, "commit"] if site.database.dialect == "postgres" else statements
        world.at_source(site, *block)


def contend(world: World) -> None:
    """Both sites update one row. The later write has the higher `n`, and so must win at both."""
    table = world.random.choice(world.tables)
    row_id = world.random.choice(sorted(table.contended_ids))
    for site in world.random.sample(world.writing_sites, len(world.writing_sites)):
        world.at_source(site, change(world, table, row_id, {"note": f"from {site.name} {next(world.numbers)}"}))


def write(world: World, rounds: int = 2) -> None:
    """Writes a few transactions. Their number never depends on timing, so that a seed always has the same history."""
    for _ in range(rounds):
        transaction(world)
        transaction(world)
        if world.setup.topology == "two_way":
            contend(world)
        world.tick()
