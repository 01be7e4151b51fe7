"""The test's own record of what the sources hold, from which the oracle works out what the target must hold.

Every table starts with the same columns. `n` is a number that rises with each write, so an id and an `n` name one
version of a row. An id is never used again, and with two sites its parity says which one writes the row.
"""

from dataclasses import dataclass, field

Value = int | str | None
Row = dict[str, Value]

SECRET = "PLANTEDSECRET"
FIRST_COLUMNS = {"id": "integer", "n": "integer", "code": "integer", "note": "text", "card": "text", "body": "text"}
IDS_PER_PARTITION = 100_000
SUBSET_RULE = "row.n % 4 != 0"


def is_in_subset(row: Row) -> bool:
    return int(row["n"] or 0) % 4 != 0


@dataclass
class Event:
    """A row as an insert or an update left it, or as a delete found it."""

    op: str
    row: Row
    # False if a copy or a poll may rightly have passed over it.
    must_replicate: bool


@dataclass
class Table:
    name: str
    # mirror, soft_delete, history, keeps_deleted (a rule excludes deletes) or own_rows (the target has some too).
    mode: str = "mirror"
    # primary, deferrable or none.
    key: str = "primary"
    # What the rules do about the secret in `card`: nothing (it has none), mask, drop_column or exclude.
    hiding: str = "nothing"
    # The numbers of the partitions. Partition 2 has the ids from 200,000 to 299,999.
    partitions: list[int] = field(default_factory=list)
    # The table's copy takes several chunks.
    has_large_rows: bool = False
    logs_only_key: bool = False
    may_have_subset: bool = False
    # A mirror of PostgreSQL has the table, without rows, even if it is excluded.
    has_empty_twin: bool = field(default=False, repr=False)

    # The rules that steps edit.
    has_subset: bool = field(default=False, repr=False)
    unmasked_digits: int = field(default=4, repr=False)
    failing_id: int | None = field(default=None, repr=False)
    # The table has the columns of other tables that rules hide, so under a new name it waits for an `allow` rule.
    is_allowed: bool = field(default=False, repr=False)
    # Capture cannot tell the table from a new table of its name, or it has gained rows that may be a hidden table's.
    may_wait: bool = field(default=False, repr=False)
    # The rules cover these names too.
    former_names: list[str] = field(default_factory=list, repr=False)
    # The operator has removed the rules for these former names, as `freshet recover` has asked.
    unruled_names: set[str] = field(default_factory=set, repr=False)

    columns: dict[str, str] = field(default_factory=FIRST_COLUMNS.copy, repr=False)
    # The labels of the enums that its columns have or have had, by the type's name.
    labels: dict[str, list[str]] = field(default_factory=dict, repr=False)
    rows: dict[int, Row] = field(default_factory=dict, repr=False)
    events: list[Event] = field(default_factory=list, repr=False)
    own_rows: list[Row] = field(default_factory=list, repr=False)
    # Ordinary writes leave these rows alone, so that damage to them lasts until it is repaired.
    reserved_ids: set[int] = field(default_factory=set, repr=False)
    # Both sites of a two-way pair update these rows.
    contended_ids: set[int] = field(default_factory=set, repr=False)
    # A change of these rows was in an exception that the operator discarded.
    discarded_ids: set[int] = field(default_factory=set, repr=False)
    # These rows were written during a gap, so a history may lack how they ended.
    gap_ids: set[int] = field(default_factory=set, repr=False)
    is_in_gap: bool = field(default=False, repr=False)
    reports_every_change: bool = field(default=False, repr=False)

    # What has been seen at the target, and what may since have left it for a good reason.
    seen_ids: set[int] = field(default_factory=set, repr=False)
    removable_ids: set[int] = field(default_factory=set, repr=False)
    # The table has been renamed or swapped, and the target may not have followed yet.
    is_being_renamed: bool = field(default=False, repr=False)

    @property
    def added_columns(self) -> list[str]:
        return [column for column in self.columns if column not in FIRST_COLUMNS]

    @property
    def is_replicated(self) -> bool:
        return self.hiding != "exclude"

    @property
    def may_miss_entering_rows(self) -> bool:
        """An update that enters a subset may not have logged all of the row."""
        return self.logs_only_key and self.may_have_subset

    def put(self, op: str, row_id: int, row: Row) -> None:
        self.rows[row_id] = row
        if self.is_in_gap:
            self.gap_ids.add(row_id)
        self.events.append(Event(op, dict(row), self.reports_every_change))
        if self.may_have_subset and not is_in_subset(row):
            self.removable_ids.add(row_id)

    def remove(self, op: str, row_id: int) -> None:
        """Removes a row. The `op` is delete, truncate or key_change."""
        self.events.append(Event(op, self.rows.pop(row_id), self.reports_every_change))
        if self.mode != "keeps_deleted" or op == "key_change":
            self.removable_ids.add(row_id)

    def after_rules(self, row: Row) -> Row:
        row = dict(row)
        if self.hiding == "drop_column":
            del row["card"]
        elif self.hiding == "mask":
            card = str(row["card"])
            row["card"] = card[-self.unmasked_digits :].rjust(len(card), "*")
        return row

    def passing_rows(self) -> dict[int, Row]:
        """Returns the source's rows as the rules leave them."""
        passing = {row_id: row for row_id, row in self.rows.items() if not self.has_subset or is_in_subset(row)}
        return {row_id: self.after_rules(row) for row_id, row in passing.items()}

    def create_statement(self, name: str, dialect: str) -> str:
        parts = [f"{column} {kind}" for column, kind in self.columns.items()]
        if self.key != "none":
            parts.append("primary key (id) deferrable" if self.key == "deferrable" else "primary key (id)")
        if self.key == "primary" and not self.partitions:
            parts.append("unique (code)")
        partitioning = " partition by range (id)" if self.partitions and dialect == "postgres" else ""
        return f"create table {name} ({', '.join(parts)}){partitioning}"

    def partition_name(self, number: int) -> str:
        return f"{(self.former_names or [self.name])[0]}_p{number}"

    def ids_in_partition(self, number: int) -> list[int]:
        return [row_id for row_id in self.rows if row_id // IDS_PER_PARTITION == number]


def partition_bounds(number: int) -> str:
    return f"for values from ({number * IDS_PER_PARTITION}) to ({(number + 1) * IDS_PER_PARTITION})"


def literal(value: Value) -> str:
    """Writes a value as SQL. The test's texts have no quotes in them, so nothing is escaped."""
    if value is None:
        return "null"
    return f"'{value}'" if isinstance(value, str) else str(value)


def insert_statement(table_name: str, row: Row) -> str:
    return f"insert into {table_name} ({', '.join(row)}) values ({', '.join(map(literal, row.values()))})"
