"""Creates a seed's tables and starts its pipeline."""

from ..violation import Violation
from . import oracle, writes
from .model import Row, Table, insert_statement, partition_bounds
from .settling import MARKER_TABLE, catch_up_and_check
from .world import Site, World

FIRST_ROWS = 8


def create_table(world: World, table: Table, site: Site) -> None:
    statements = [table.create_statement(table.name, site.database.dialect)]
    for number in table.partitions:
        statements.append(
            f"create table {table.partition_name(number)} partition of {table.name} {partition_bounds(number)}"
        )
    world.at_source(site, *statements)


def fill_table(world: World, table: Table, site: Site) -> None:
    statements = []
    for index in range(FIRST_ROWS):
        row_id = writes.new_id(world, table, site)
        row = writes.new_row(world, table, row_id)
        if table.has_large_rows and site.number == 0 and index < 5:
            row["body"] = writes.new_body(world, writes.LARGE_ROW_BYTES)
        table.put("insert", row_id, row)
        statements.append(insert_statement(table.name, row))
        if index < 2:
            reserved = table.contended_ids if world.setup.topology == "two_way" else table.reserved_ids
            reserved.add(row_id)
    world.at_source(site, *statements)


def create_at_target(world: World, table: Table, rows: list[Row]) -> None:
    """Creates and fills a table at the target, as its owner would before Freshet first runs."""
    columns = [f"{column} {table.columns[column]}" for column in rows[0]]
    create_statement = f"create table {table.name} ({', '.join(columns)}, primary key (id))"
    world.target.run(create_statement, *(insert_statement(table.name, row) for row in rows))


def add_own_rows(world: World, table: Table) -> None:
    table.own_rows = [table.after_rules(writes.new_row(world, table, row_id)) for row_id in (-1, -2)]
    create_at_target(world, table, table.own_rows)


def meet_rows_at_target(world: World, table: Table) -> None:
    """The first copy finds an equal row and a differing one. The latter stays until the operator gives it up."""
    equal, differing = list(table.passing_rows().values())[:2]
    world.note(f"the target's {table.name} already has the rows {equal['id']} and, differing, {differing['id']}")
    create_at_target(world, table, [equal, differing | {"note": "precious"}])
    world.expects_exceptions = True
    world.command("run --once", codes=(0, 3))
    if not world.target.query(f"select id from {table.name} where note = 'precious'"):
        raise Violation(f"{table.name}: the first copy has overwritten a row of the target's")
    table.removable_ids.add(int(differing["id"] or 0))
    world.target.run(f"delete from {table.name} where note = 'precious'")
    catch_up_and_check(world)


def is_copied(world: World, table: Table) -> bool:
    try:
        oracle.check(table, world.target)
    except Violation:
        return False
    return True


def start(world: World) -> None:
    for site in world.sites:
        world.at_source(site, MARKER_TABLE)
        for table in world.tables:
            create_table(world, table, site)
            # Of two sites that write each other, the second starts empty.
            if site.number == 0 or world.setup.topology != "two_way":
                fill_table(world, table, site)
    replicated = [table for table in world.tables if table.is_replicated]
    for table in replicated:
        if table.mode == "own_rows":
            add_own_rows(world, table)
    world.save_configuration()
    world.save_rules()
    world.command("setup")
    for table in world.tables:
        if table.logs_only_key:
            world.alter_sources(f"alter table {table.name} replica identity default")

    if world.setup.copies_under_writes:
        world.stages.start()
        return
    mirrors = [table for table in replicated if table.mode == "mirror" and table.key == "primary"]
    may_meet_rows = world.setup.topology != "two_way" and not world.setup.mirrors
    if mirrors and may_meet_rows and world.random.random() < 0.2:
        meet_rows_at_target(world, mirrors[0])
    world.stages.start()
    world.wait_until("the first copy", lambda: all(is_copied(world, table) for table in replicated))
    world.has_flowed = True
    for table in replicated:
        table.reports_every_change = not world.setup.is_polled
