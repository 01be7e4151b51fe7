"""Changes of columns and of whole tables."""

from .. import writes
from ..model import Table, Value, insert_statement, literal
from ..settling import put_rules_into_effect, settle
from ..setup import Setup
from ..world import World
from .registry import step


def is_plain_mirror(setup: Setup, table: Table) -> bool:
    """Apply refuses to drop or rename what holds rows from elsewhere, or from the past."""
    return setup.topology == "one_way" and table.mode == "mirror"


def has_added_column(setup: Setup, table: Table) -> bool:
    return is_plain_mirror(setup, table) and bool(table.added_columns)


def expect_opt_in(world: World) -> None:
    if not world.setup.follows_all_schema_changes:
        world.expects_exceptions = True


def expect_lost_column(world: World, table: Table) -> None:
    expect_opt_in(world)
    table.may_wait |= world.setup.source == "sqlite" and world.setup.is_polled


def read_back(world: World, table: Table, column: str) -> None:
    for site in world.sites:
        for row in site.database.query(f"select id, {column} from {table.name}"):
            table.rows[int(row["id"] or 0)][column] = row[column]


@step(weight=8, applies_to=lambda setup, table: setup.topology != "two_way", needs_stages=False)
def add_column(world: World, table: Table) -> None:
    column = f"c{next(world.numbers)}"
    kind = world.random.choice(["integer", "text"])
    constant: Value = "fill" if kind == "text" else 7
    defaults = ["null", literal(constant)]
    if world.setup.source == "postgres":
        defaults.append(f"(random() * 1000)::integer::{kind}")
    if table.mode == "own_rows" and not world.has_flowed:
        # The first copy alters no table that the target's owner has made.
        world.expects_exceptions = True
    world.alter_sources(f"alter table {table.name} add column {column} {kind} default {world.random.choice(defaults)}")
    table.columns[column] = kind
    read_back(world, table, column)


@step(weight=5, applies_to=lambda setup, table: setup.topology == "two_way")
def add_column_at_one_site(world: World, table: Table) -> None:
    """Apply adds the column at the other site, whose writes leave it out until then."""
    column = f"c{next(world.numbers)}"
    site = world.random.choice(world.sites)
    world.note(f"  {column} at {site.name}")
    world.at_source(site, f"alter table {table.name} add column {column} integer")
    writes.write(world, rounds=3)
    for row in table.rows.values():
        row[column] = None
    settle(world)
    table.columns[column] = "integer"
    world.stages.start()


@step(weight=7, applies_to=has_added_column, needs_stages=False)
def drop_column(world: World, table: Table) -> None:
    column = world.random.choice(table.added_columns)
    expect_lost_column(world, table)
    world.alter_sources(f"alter table {table.name} drop column {column}")
    del table.columns[column]
    for row in table.rows.values():
        del row[column]


@step(weight=7, applies_to=has_added_column, needs_stages=False)
def rename_column(world: World, table: Table) -> None:
    column = world.random.choice(table.added_columns)
    name = f"c{next(world.numbers)}"
    expect_lost_column(world, table)
    world.alter_sources(f"alter table {table.name} rename column {column} to {name}")
    table.columns = {name if existing == column else existing: kind for existing, kind in table.columns.items()}
    for row in table.rows.values():
        row[name] = row.pop(column)


@step(
    weight=6,
    applies_to=lambda setup, table: setup.source == "postgres" and has_added_column(setup, table),
    needs_stages=False,
)
def rewrite_column(world: World, table: Table) -> None:
    """The values change, and no row change says so."""
    column = world.random.choice(table.added_columns)
    is_number = table.columns[column] in ("integer", "bigint")
    kind, expression = ("bigint", f"{column} + 1") if is_number else ("text", f"upper({column}::text)")
    expect_opt_in(world)
    world.alter_sources(f"alter table {table.name} alter column {column} type {kind} using {expression}")
    table.columns[column] = kind
    read_back(world, table, column)


@step(weight=3, applies_to=is_plain_mirror, moves_secrets=True)
def rename_table(world: World, table: Table) -> None:
    """The rules get the new name only afterwards, so until then the table must wait."""
    name = f"t{next(world.numbers)}"
    expect_opt_in(world)
    table.is_being_renamed = True
    world.alter_sources(f"alter table {table.name} rename to {name}")
    table.former_names.append(table.name)
    table.name = name
    table.is_allowed = True
    writes.write(world)
    put_rules_into_effect(world)


@step(
    weight=4, applies_to=lambda setup, table: is_plain_mirror(setup, table) and not table.partitions, moves_secrets=True
)
def swap_table(world: World, table: Table) -> None:
    """A migration fills a new table, which no rule names, and gives it the old one's name."""
    site = world.sites[0]
    successor = f"new{next(world.numbers)}"
    expect_opt_in(world)
    world.alter_sources(table.create_statement(successor, site.database.dialect))
    writes.write(world, rounds=1)
    world.alter_sources(f"insert into {successor} select * from {table.name}")
    world.tick()

    row_id = writes.new_id(world, table, site)
    row = writes.new_row(world, table, row_id)
    table.put("insert", row_id, row)
    table.is_being_renamed = True
    retired = f"old{next(world.numbers)}"
    keeps_old_table = world.random.random() < 0.5
    # The source of a mirror may have views of it.
    dropping = f"drop table {table.name}{' cascade' if world.setup.mirrors_same_kind else ''}"
    retiring = f"alter table {table.name} rename to {retired}" if keeps_old_table else dropping
    world.alter_sources(retiring, insert_statement(successor, row), f"alter table {successor} rename to {table.name}")
    writes.write(world)
    # A table that waits for a rule is missing from a mirror.
    if keeps_old_table and (world.random.random() < 0.5 or world.setup.mirrors):
        table.former_names.append(retired)
        put_rules_into_effect(world)
