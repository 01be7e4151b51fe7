"""Checks that a mirror has ended up with its source's schema."""

from ..violation import Violation
from .databases import Database
from .world import World

# Both servers are of one version, so they spell a definition alike.
POSTGRES_OBJECTS = """
    select indexdef as line from pg_indexes where schemaname = 'public'
    union all
    select concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid)) from pg_constraint
    where connamespace = 'public'::regnamespace and contype <> 't'
    union all
    select concat_ws(' ', table_name, column_name, udt_name, is_nullable, column_default)
    from information_schema.columns where table_schema = 'public'
    union all
    select concat_ws(' ', relname, relkind, pg_get_viewdef(oid)) from pg_class
    where relnamespace = 'public'::regnamespace and relkind in ('v', 'm')
    union all
    select concat_ws(' ', enumtypid::regtype, array_agg(enumlabel order by enumsortorder)) from pg_enum
    group by enumtypid
"""


def lines(database: Database, query: str) -> set[str]:
    return {str(row["line"]) for row in database.query(query)}


def check(world: World) -> None:
    """Call it once every change has been replicated."""
    world.command("compare --schema")
    # Apply and `compare --schema` describe objects with the same code, so the catalogs are asked too.
    if world.setup.mirrors_same_kind:
        expected = lines(world.sites[0].database, POSTGRES_OBJECTS)
        found = lines(world.target, POSTGRES_OBJECTS)
        if found != expected:
            raise Violation(f"the mirror lacks {sorted(expected - found)}, and has besides {sorted(found - expected)}")
