"""Partitions come and go. With two sources, both have the same ones."""

from .. import writes
from ..model import Table, insert_statement, partition_bounds
from ..settling import put_rules_into_effect
from ..setup import Setup
from ..world import World
from .registry import step
from .schema_changes import expect_opt_in


def is_partitioned(setup: Setup, table: Table) -> bool:
    return bool(table.partitions)


def has_spare_partition(setup: Setup, table: Table) -> bool:
    return len(table.partitions) > 1


def expect_removal_by_bounds(world: World) -> None:
    """Where apply cannot remove a partition's rows by its bounds, it makes an exception that says what to do."""
    if not world.setup.can_remove_partitions:
        world.expects_exceptions = True


def take_partition(world: World, table: Table) -> Table:
    """Takes a partition out of the model, and returns it as a table of its own."""
    number = world.random.choice(table.partitions)
    taken = Table(table.partition_name(number), hiding=table.hiding, columns=dict(table.columns))
    taken.labels = dict(table.labels)
    taken.has_empty_twin = table.has_empty_twin
    for row_id in table.ids_in_partition(number):
        taken.put("insert", row_id, dict(table.rows[row_id]))
        table.remove("truncate", row_id)
    table.partitions.remove(number)
    expect_opt_in(world)
    expect_removal_by_bounds(world)
    return taken


@step(weight=6, applies_to=is_partitioned, needs_stages=False)
def create_partition(world: World, table: Table) -> None:
    number = next(world.numbers)
    world.alter_sources(
        f"create table {table.partition_name(number)} partition of {table.name} {partition_bounds(number)}"
    )
    table.partitions.append(number)


@step(weight=7, applies_to=is_partitioned, needs_stages=False, moves_secrets=True)
def attach_partition(world: World, table: Table) -> None:
    """Until the partition is attached, it is a table with secrets that no rule names."""
    number = next(world.numbers)
    name = table.partition_name(number)
    world.alter_sources(f"create table {name} (like {table.name} including indexes including constraints)")
    rows = {}
    for site in world.sites:
        for _ in range(2):
            row_id = writes.new_id(world, table, site, number)
            rows[row_id] = writes.new_row(world, table, row_id)
            world.at_source(site, insert_statement(name, rows[row_id]))
    writes.write(world, rounds=world.random.choice([0, 3]))
    world.alter_sources(f"alter table {table.name} attach partition {name} {partition_bounds(number)}")
    table.partitions.append(number)
    # It has the columns of every other table, so it may hold the rows of one that is excluded.
    table.may_wait |= not all(other.is_replicated for other in world.tables)
    for row_id, row in rows.items():
        table.put("insert", row_id, row)


@step(weight=7, applies_to=has_spare_partition, needs_stages=False, moves_secrets=True)
def detach_partition(world: World, table: Table) -> None:
    """No rule names the partition afterwards, so it must not replicate if it has secrets."""
    world.alter_sources(f"alter table {table.name} detach partition {take_partition(world, table).name}")


@step(
    weight=4,
    applies_to=lambda setup, table: has_spare_partition(setup, table) and setup.topology == "one_way",
    moves_secrets=True,
)
def detach_partition_and_name_it(world: World, table: Table) -> None:
    """Once a rule covers the detached partition, it is replicated like any other table."""
    detached = take_partition(world, table)
    world.alter_sources(f"alter table {table.name} detach partition {detached.name}")
    detached.is_being_renamed = True
    detached.is_allowed = True
    writes.write(world)
    world.tables.append(detached)
    put_rules_into_effect(world)


@step(weight=6, applies_to=has_spare_partition, needs_stages=False)
def drop_partition(world: World, table: Table) -> None:
    world.alter_sources(f"drop table {take_partition(world, table).name}")


@step(weight=6, applies_to=is_partitioned, needs_stages=False)
def truncate_partition(world: World, table: Table) -> None:
    """If there are two sources, only one of them truncates."""
    site = world.random.choice(world.sites)
    number = world.random.choice(table.partitions)
    for row_id in table.ids_in_partition(number):
        if world.site_of(row_id) is site:
            table.remove("truncate", row_id)
    expect_removal_by_bounds(world)
    world.note(f"  {table.partition_name(number)} at {site.name}")
    world.at_source(site, f"truncate {table.partition_name(number)}")
