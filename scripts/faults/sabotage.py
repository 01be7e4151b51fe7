"""Breaks exactly-once on purpose, to show that the checker notices."""

from collections.abc import Callable

from . import checker
from .pipeline import RULES, Pipeline
from .waiting import Stuck, Violation


def carry_a_transaction(pipeline: Pipeline) -> None:
    pipeline.source.run("call bank(1, 1)")
    pipeline.freshet("run", "--once")


def under_rule(pipeline: Pipeline, rule: str) -> None:
    (pipeline.folder / "apply.rhai").write_text(rule)
    carry_a_transaction(pipeline)
    (pipeline.folder / "apply.rhai").write_text(RULES["apply"])


def double(pipeline: Pipeline) -> None:
    """As if the checkpoint were not written with the rows."""
    pipeline.target.run("create table freshet.earlier as select * from freshet.checkpoints")
    carry_a_transaction(pipeline)
    pipeline.target.run("update freshet.checkpoints set (digest, state) = (select digest, state from freshet.earlier)")


def lose(pipeline: Pipeline) -> None:
    under_rule(pipeline, 'exclude("*", |change| true);')


def tear(pipeline: Pipeline) -> None:
    under_rule(pipeline, 'exclude("public.teller", |change| true);')


WAYS = (double, lose, tear)


def is_caught(pipeline: Pipeline, way: Callable[[Pipeline], None]) -> str:
    way(pipeline)
    try:
        checker.check_end(pipeline)
    except Violation as violation:
        return f"{way.__name__} on {pipeline.name} was caught: {str(violation)[:100]}"
    raise Stuck(f"the checker has not noticed `{way.__name__}`")
