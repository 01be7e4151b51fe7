"""What a seed chooses before it starts, and the configuration that follows from it."""

import os
from dataclasses import dataclass, field
from random import Random

from .model import Table

METHOD_SETTINGS = {
    "timestamp": 'interval = "200ms"\ntimestamp_column = "n"\nkey_interval = "500ms"',
    "diff": 'interval = "200ms"',
}
MODE_SETTINGS = {"history": 'mode = "history"', "soft_delete": 'mode = "soft_delete"', "own_rows": "shared = true"}


def weighted(random: Random, **weights: int) -> str:
    return random.choices(list(weights), list(weights.values()))[0]


@dataclass
class Setup:
    seed: int
    topology: str
    source: str
    target: str
    method: str
    queue: str
    parallelism: int
    fire_triggers: bool
    event_trigger: bool
    # Without this, a rename or a drop is an exception until the operator opts in.
    follows_all_schema_changes: bool
    has_staging: bool
    has_one_process: bool
    # The stage whose rules hide the secret. It may show in what comes before that stage.
    hiding_stage: str
    copies_under_writes: bool
    # Each capture's `tables`, which a step edits.
    patterns: list[str] = field(default_factory=lambda: ["*"])
    has_key_only_history: bool = False
    trims_at_once: bool = False
    # `schema_changes = "mirror"`. A table's mode of that name is another thing.
    mirrors: bool = False

    @staticmethod
    def draw(seed: int) -> "Setup":
        random = Random(f"{seed} setup")
        topology = weighted(random, one_way=72, fan_in=20, two_way=8)
        source = weighted(random, postgres=68, sqlite=32)
        target = source if topology == "two_way" else weighted(random, postgres=62, sqlite=38)
        polls = 0 if topology == "two_way" else 15
        method = weighted(random, redo=50 if source == "postgres" else 0, trigger=25, timestamp=polls, diff=polls)
        has_staging = topology == "fan_in" or (topology == "one_way" and random.random() < 0.25)
        setup = Setup(
            seed=seed,
            topology=topology,
            source=source,
            target=target,
            method=method,
            queue=weighted(random, embedded=95, kafka=5),
            parallelism=random.choice([1, 1, 1, 2]) if target == "postgres" else 1,
            fire_triggers=random.random() < 0.12,
            event_trigger=random.random() < 0.75,
            follows_all_schema_changes=random.random() < 0.7,
            has_staging=has_staging,
            has_one_process=random.random() < 0.75,
            hiding_stage=weighted(random, capture=75, staging=15 if has_staging else 0, apply=15),
            copies_under_writes=topology != "two_way" and random.random() < 0.5,
        )
        # This has its own random numbers, so that the seeds which do not mirror keep their histories.
        if setup.may_mirror and Random(f"{seed} mirrors").random() < 0.5:
            setup.mirrors = True
            setup.follows_all_schema_changes = True
            setup.event_trigger = True
            setup.fire_triggers = False
        return setup

    @property
    def may_mirror(self) -> bool:
        polls_postgres = self.source == "postgres" and self.is_polled
        return self.topology == "one_way" and self.target == "postgres" and not polls_postgres

    @property
    def mirrors_same_kind(self) -> bool:
        return self.mirrors and self.source == "postgres"

    @property
    def is_polled(self) -> bool:
        return self.method in METHOD_SETTINGS

    @property
    def can_remove_partitions(self) -> bool:
        """Apply removes a partition's rows by its bounds. SQLite cannot evaluate them, and they name no source."""
        return self.target == "postgres" and self.topology == "one_way"

    @property
    def captures(self) -> list[str]:
        return ["east"] if self.topology == "one_way" else ["east", "west"]

    @property
    def entries(self) -> dict[str, list[str]]:
        """Returns the names of each stage's entries."""
        entries = {"capture": self.captures}
        if self.has_staging:
            entries["staging"] = ["joined"]
        entries["apply"] = ["to_west", "to_east"] if self.topology == "two_way" else ["warehouse"]
        return entries

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in vars(self).items())

    def summary(self) -> str:
        topology = "mirror" if self.mirrors else self.topology
        return f"{topology}, {self.source} by {self.method} to {self.target}, {self.queue}"

    def configuration(self, prefix: str, urls: dict[str, str], tables: list[Table]) -> str:
        queue = f'kafka = "{os.environ["KAFKA_BOOTSTRAP"]}"' if self.queue == "kafka" else 'file = "freshet.queue"'
        if self.trims_at_once:
            queue += '\nkeep = "1ms"'
        sections = [f'[queue]\n{queue}\nprefix = "{prefix}"']
        sections += [self.capture_section(name, urls[name]) for name in self.captures]
        if self.has_staging:
            sections.append(f'[staging.joined]\nfrom = {self.captures}\nrules = "staging.rhai"')
        if self.topology == "two_way":
            sections.append(self.apply_section("to_west", "east", urls["west"], tables))
            sections.append(self.apply_section("to_east", "west", urls["east"], tables))
        else:
            stream = "joined" if self.has_staging else "east"
            sections.append(self.apply_section("warehouse", stream, urls["target"], tables))
        return "\n\n".join(sections) + "\n"

    def capture_section(self, name: str, url: str) -> str:
        lines = [f"[capture.{name}]", f'source = "{url}"', f'method = "{self.method}"']
        lines += [f"tables = {self.patterns}", 'rules = "capture.rhai"']
        if self.is_polled:
            lines.append(METHOD_SETTINGS[self.method])
        elif self.source == "postgres" and not self.event_trigger:
            lines.append("event_trigger = false")
        if self.topology == "two_way" and name == "west":
            lines.append("copy = false")
        return "\n".join(lines)

    def apply_section(self, name: str, stream: str, url: str, tables: list[Table]) -> str:
        lines = [f"[apply.{name}]", f'from = "{stream}"', f'target = "{url}"', 'rules = "apply.rhai"']
        lines.append(f"parallelism = {self.parallelism}")
        if self.fire_triggers:
            lines.append("fire_triggers = true")
        if self.mirrors:
            lines.append('schema_changes = "mirror"')
        elif self.follows_all_schema_changes:
            lines.append('schema_changes = "all"')
        for table in tables:
            if table.mode in MODE_SETTINGS:
                lines += [f"[[apply.{name}.table]]", f'table = "{table.name}"', MODE_SETTINGS[table.mode]]
            if self.topology == "two_way":
                lines += [f"[[apply.{name}.conflict]]", f'table = "{table.name}"']
                lines += ['method = "maximum"', 'resolution_column = "n"']
        return "\n".join(lines)

    def draw_table(self, name: str, random: Random) -> Table:
        if self.topology == "two_way":
            return Table(name)
        table = Table(name, mode=weighted(random, mirror=60, keeps_deleted=10, soft_delete=10, history=10, own_rows=10))
        table.hiding = weighted(random, nothing=40, mask=35, drop_column=18, exclude=7)
        # A mirror refuses whatever would give its tables other columns, or rows of their own.
        if self.mirrors and table.mode in MODE_SETTINGS:
            table.mode = "mirror"
        if self.mirrors and table.hiding == "drop_column":
            table.hiding = "mask"
        table.has_empty_twin = self.mirrors_same_kind
        table.has_large_rows = random.random() < 0.1
        if table.mode in ("mirror", "history"):
            table.key = weighted(
                random,
                primary=70,
                none=15 if self.topology == "one_way" and self.method != "timestamp" else 0,
                deferrable=10 if self.source == "postgres" else 0,
            )
        if table.mode == "mirror" and table.key == "primary":
            table.may_have_subset = random.random() < 0.4
            if self.source == "postgres" and random.random() < 0.45:
                table.partitions = [0, 1, 2]
        if self.method == "redo" and table.key == "primary" and not table.partitions:
            table.logs_only_key = random.random() < 0.2
            self.has_key_only_history |= table.logs_only_key and table.mode == "history"
        return table
