"""The things that happen amid the writes. To add one, write a function under `@step` in one of these modules."""

from . import (
    bulk,
    commands,
    cutover,
    gaps,
    interruptions,
    late_target,
    objects,
    partitions,
    schema_changes,
    transactions,
    waits,
)
from .registry import take_random_step

__all__ = [
    "bulk",
    "commands",
    "cutover",
    "gaps",
    "interruptions",
    "late_target",
    "objects",
    "partitions",
    "schema_changes",
    "take_random_step",
    "transactions",
    "waits",
]
