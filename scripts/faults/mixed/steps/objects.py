"""Migrations that only a mirror follows: indexes, constraints, defaults, enums and views.

Each is valid whatever other steps have done to the table, and whatever rows the writes and the damage bring.
"""

from collections.abc import Callable

from .. import writes
from ..model import Table
from ..setup import Setup
from ..world import World
from .registry import step
from .schema_changes import read_back

Migration = Callable[[World, Table], None]


def pick_existing(world: World, listing: str) -> str | None:
    """Picks one of the names that the source lists. The model does not know what other steps have dropped."""
    names = sorted(str(row["name"]) for row in world.sites[0].database.query(listing))
    return world.random.choice(names) if names else None


def create_index(world: World, table: Table) -> None:
    name = f"index{next(world.numbers)}"
    definition = world.random.choice(["(n)", "(note, n desc)", "(n) where code > 0", "(card)"])
    forms = [f"index {name} on {table.name} {definition}", f"unique index {name} on {table.name} (id, n)"]
    if world.setup.source == "postgres" and not table.partitions:
        forms.append(f"index concurrently {name} on {table.name} (lower(note))")
    world.alter_sources(f"create {world.random.choice(forms)}")


def drop_or_rename_index(world: World, table: Table) -> None:
    if world.setup.source == "sqlite":
        if name := pick_existing(world, "select name from sqlite_schema where name glob 'index*'"):
            world.alter_sources(f"drop index {name}")
    elif name := pick_existing(world, "select relname as name from pg_class where relname ~ '^index[0-9]+$'"):
        renaming = f"alter index {name} rename to index{next(world.numbers)}"
        world.alter_sources(world.random.choice([f"drop index {name}", renaming]))


def add_constraint(world: World, table: Table) -> None:
    definitions = ["check (n > 0)", "check (length(note) < 200) not valid", "unique (n, id)"]
    if table.key == "primary" and not table.partitions:
        definitions.append(f"foreign key (id) references {table.name}")
    name = f"limit{next(world.numbers)}"
    world.alter_sources(f"alter table {table.name} add constraint {name} {world.random.choice(definitions)}")


def drop_or_validate_constraint(world: World, table: Table) -> None:
    listing = f"select conname as name from pg_constraint where conrelid = '{table.name}'::regclass"
    if name := pick_existing(world, f"{listing} and conname ~ '^limit' and not convalidated"):
        world.alter_sources(f"alter table {table.name} validate constraint {name}")
    elif name := pick_existing(world, f"{listing} and conname ~ '^limit'"):
        world.alter_sources(f"alter table {table.name} drop constraint {name}")


def alter_column(world: World, table: Table) -> None:
    action = world.random.choice(["set default 'none'", "drop default", "set not null", "drop not null"])
    world.alter_sources(f"alter table {table.name} alter column note {action}")


def add_enum_column(world: World, table: Table) -> None:
    enum = f"enum{next(world.numbers)}"
    column = f"c{next(world.numbers)}"
    world.alter_sources(
        f"create type {enum} as enum ('new', 'done')",
        f"alter table {table.name} add column {column} {enum} default 'new'",
    )
    table.columns[column] = enum
    table.labels[enum] = ["new", "done"]
    read_back(world, table, column)


def extend_enum(world: World, table: Table) -> None:
    if not table.labels:
        add_enum_column(world, table)
    enum = world.random.choice(sorted(table.labels))
    label = f"label{next(world.numbers)}"
    world.alter_sources(f"alter type {enum} add value '{label}' before 'done'")
    table.labels[enum].append(label)

    site = world.sites[0]
    values = {column: label for column, kind in table.columns.items() if kind == enum}
    for row_id in writes.pick_ids(world, table, site, 1):
        world.at_source(site, writes.change(world, table, row_id, dict(values)))


def create_view(world: World, table: Table) -> None:
    name = f"view{next(world.numbers)}"
    kind = world.random.choice(["view", "view", "materialized view"])
    world.alter_sources(f"create {kind} {name} as select id, n, card from {table.name}")


def drop_or_replace_view(world: World, table: Table) -> None:
    if name := pick_existing(world, "select viewname as name from pg_views where viewname ~ '^view[0-9]+$'"):
        replacing = f"create or replace view {name} as select id, n, card, note from {table.name}"
        world.alter_sources(world.random.choice([f"drop view {name}", replacing]))


MIGRATIONS: dict[str, list[Migration]] = {
    "sqlite": [create_index, create_index, drop_or_rename_index],
    "postgres": [
        create_index,
        drop_or_rename_index,
        add_constraint,
        drop_or_validate_constraint,
        alter_column,
        add_enum_column,
        extend_enum,
        create_view,
        drop_or_replace_view,
    ],
}


def is_mirrored(setup: Setup, table: Table) -> bool:
    return setup.mirrors


@step(weight=20, applies_to=is_mirrored, needs_stages=False)
def change_objects(world: World, table: Table) -> None:
    for migration in world.random.choices(MIGRATIONS[world.setup.source], k=2):
        migration(world, table)
