"""Runs one seed from its first table to its report."""

import contextlib
import shutil
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from random import Random

from harness.waiting import RunFailed

from . import leaks, schemas, start, steps, writes
from .settling import settle, wait_for_flow
from .setup import Setup
from .world import World

STEPS = 8


@dataclass
class SeedResult:
    has_passed: bool
    report: str


def play(world: World, chosen_steps: list[int] | None) -> None:
    start.start(world)
    for number in range(1, STEPS + 1):
        if chosen_steps is not None and number not in chosen_steps:
            continue
        # Each step has its own random numbers, so that leaving one out changes the others little.
        world.random = Random(f"{world.setup.seed} step {number}")
        world.note(f"step {number}")
        if world.setup.mirrors:
            steps.objects.change_objects(world, world.random.choice(world.tables))
        steps.take_random_step(world)
        writes.write(world)
        if world.random.random() < 0.6:
            wait_for_flow(world)
    world.note("the end")
    settle(world)
    if world.setup.mirrors:
        schemas.check(world)
    if world.setup.queue == "kafka":
        leaks.search_topics(world)
        world.command("teardown")


def failure_report(world: World, error: Exception) -> str:
    cause = str(error) if isinstance(error, RunFailed) else traceback.format_exc()
    tables = "".join(f"  {table}\n" for table in world.first_tables)
    return (
        f"seed {world.setup.seed} FAILED: {cause}\n  {world.setup}\n{tables}"
        + "".join(f"  {line}\n" for line in world.notes)
        + f"  Its logs, statements and databases are in {world.folder}\n"
    )


def run_seed(seed: int, chosen_steps: list[int] | None) -> SeedResult:
    started_at = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix=f"freshet-mixed-{seed}-"))
    with contextlib.ExitStack() as cleanup:
        world = World(Setup.draw(seed), folder, cleanup)
        try:
            play(world, chosen_steps)
        except Exception as error:
            report = failure_report(world, error)
            world.save_for_debugging(report)
            return SeedResult(False, report)
    shutil.rmtree(folder)
    return SeedResult(True, f"seed {seed} passed in {time.monotonic() - started_at:.1f} s: {world.setup.summary()}")
