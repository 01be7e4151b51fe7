"""Searches for the planted secret wherever the rules should have kept it from."""

import json
import os
import subprocess
from pathlib import Path

from ..waiting import Violation, run
from .model import SECRET
from .world import World

# As text, and as PostgreSQL and JSON show it inside a binary value.
FORMS = (SECRET.encode(), SECRET.encode().hex().encode())


def search(place: str, contents: bytes) -> None:
    if any(form in contents for form in FORMS):
        raise Violation(f"the secret is in {place}")


def may_have_secret(world: World, file: Path) -> bool:
    if any(file.name.startswith(f"{site.name}.db") for site in world.sites):
        return True
    lies_before_apply = file.name.startswith("freshet.queue") or ".state" in file.name or file.parent.name == "spill"
    return lies_before_apply and world.setup.hiding_stage != "capture"


def search_files_and_target(world: World) -> None:
    files = [file for file in world.folder.rglob("*") if file.is_file() and not may_have_secret(world, file)]
    # By another process: closing a SQLite file in this one would release the locks of the test's own connection.
    patterns = [argument for form in FORMS for argument in ("-e", form.decode())]
    found = subprocess.run(["grep", "-lsF", *patterns, *files], capture_output=True, text=True, check=False).stdout
    if found:
        raise Violation(f"the secret is in {', '.join(found.split())}")
    search("the target", world.target.contents().encode())


def search_topics(world: World) -> None:
    """Aborted records count too, since they are on the broker's disk."""
    entries = world.setup.entries
    stages = list(entries)
    owners = [name for stage in stages[stages.index(world.setup.hiding_stage) :] for name in entries[stage]]
    kcat = ["kcat", "-b", os.environ["KAFKA_BOOTSTRAP"]]
    topics = [topic["topic"] for topic in json.loads(run(*kcat, "-LJ"))["topics"]]
    for topic in topics:
        if any(topic.startswith(f"{world.prefix}.{owner}") for owner in owners):
            reading = ["-Ceq", "-t", topic, "-f", "%k %s", "-X", "isolation.level=read_uncommitted"]
            reading += ["-X", "fetch.wait.max.ms=10"]
            search(f"the topic {topic}", subprocess.run([*kcat, *reading], capture_output=True, check=True).stdout)
