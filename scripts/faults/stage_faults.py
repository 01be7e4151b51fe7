"""The faults that strike one pipeline. Each returns once it has struck and has been mended."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from . import workload
from .pipeline import STAGES, Pipeline, Process
from .waiting import Stuck

Act = Callable[[Pipeline], None]
GAVE_WAY = "another process has taken over"
POSTGRES_COMMIT = rb"Q\0\0\0\x0bcommit\0"
# The size, then the request's key, 26.
KAFKA_END_TRANSACTION = rb"(?s)^\0\0\0.\0\x1a.*"


@dataclass
class Fault:
    family: str
    detail: str
    strike: Act
    applies_to: Callable[[Pipeline], bool] = field(default=lambda _: True)


@dataclass
class Takeovers:
    seconds: list[float] = field(default_factory=list)
    # The frozen process had the write lock of a SQLite file, which no other process can break.
    blocked: int = 0


TAKEOVERS = Takeovers()


def nothing(_: Pipeline) -> None:
    pass


def outage_seconds(pipeline: Pipeline) -> float:
    return pipeline.random.uniform(0.5, 4)


def kill(stage: str, pipeline: Pipeline) -> None:
    pipeline.random.choice([nothing, workload.write_large_transaction, workload.reload, workload.add_column])(pipeline)
    time.sleep(pipeline.random.uniform(0, 1))
    pipeline.kill(stage)
    pipeline.start(stage)


def reach(point: str, sent: str, process: Process, provoke: Act, pipeline: Pipeline) -> None:
    order = process.home / f"{point}.{sent}"
    order.touch()
    provoke(pipeline)

    def is_reached() -> bool:
        if order.exists() and not point.startswith("exception"):
            workload.retry_exceptions(pipeline)
        return not order.exists()

    pipeline.wait_until(f"the point {point}", is_reached)


def expect_killed(process: Process) -> None:
    if process.child.wait() != -signal.SIGKILL:
        raise Stuck(f"it has ended by itself:\n{process.log()[-2000:]}")


def kill_at(stage: str, point: str, provoke: Act, pipeline: Pipeline) -> None:
    process = pipeline.stages.pop(stage)
    reach(point, "KILL", process, provoke, pipeline)
    expect_killed(process)
    pipeline.start(stage)


def kill_retry_at(point: str, pipeline: Pipeline) -> None:
    workload.place_barred_order(pipeline)
    pipeline.wait_until("the exception", lambda: workload.has_exceptions(pipeline))
    workload.lift_bars(pipeline)
    order = f'touch "$FRESHET_CRASH_POINTS/{point}.KILL"'
    expect_killed(pipeline.spawn("sh", "-c", f"{order} && exec freshet exceptions retry --all"))


def see_it_give_way(earlier: Process, pipeline: Pipeline) -> None:
    pipeline.wait_until("the earlier process to give way", lambda: GAVE_WAY in earlier.log())
    if "--standby" in str(earlier.child.args):
        earlier.kill()
    elif earlier.child.wait() != 1:
        raise Stuck(f"the earlier process has ended with {earlier.child.returncode}")


def start_twice(stage: str, pipeline: Pipeline) -> None:
    earlier = pipeline.stages[stage]
    pipeline.start(stage)
    see_it_give_way(earlier, pipeline)


def freeze(stage: str, point: str | None, pipeline: Pipeline) -> None:
    standby, frozen = pipeline.spawn(f"freshet-{stage}", "--standby"), pipeline.stages[stage]
    pipeline.wait_until("the standby", lambda: "standing by" in standby.log())
    if point:
        reach(point, "STOP", frozen, nothing, pipeline)
    else:
        frozen.child.send_signal(signal.SIGSTOP)
    pipeline.stages[stage], began = standby, time.monotonic()

    def is_blocked() -> bool:
        return any("database is locked" in process.log()[known:] for process, known in logs)

    logs = [(process, len(process.log())) for process in pipeline.stages.values()]
    pipeline.wait_until("the takeover", lambda: "running" in standby.log() or is_blocked())
    taken, has_arrived = time.monotonic(), workload.mark(pipeline)
    # A command would wait for the lock too.
    pipeline.wait_until("the standby's work", lambda: is_blocked() or has_arrived())
    if is_blocked():
        TAKEOVERS.blocked += 1
    else:
        TAKEOVERS.seconds.append(taken - began)
    frozen.child.send_signal(signal.SIGCONT)
    see_it_give_way(frozen, pipeline)


def lose_database_answer(side: str, pipeline: Pipeline) -> None:
    proxy = pipeline.proxies[side]
    proxy.doomed.add(POSTGRES_COMMIT)
    pipeline.wait_until("a commit", lambda: not proxy.doomed)


def lose_kafka_answer(entry: str, pipeline: Pipeline) -> None:
    request = KAFKA_END_TRANSACTION + f"{pipeline.name}.{entry}".encode()
    proxies = [broker.proxy for broker in pipeline.servers.kafka.brokers]
    for proxy in proxies:
        proxy.doomed.add(request)
    pipeline.wait_until("a commit", lambda: any(request not in proxy.doomed for proxy in proxies))
    for proxy in proxies:
        proxy.doomed.discard(request)


def disturb_link(side: str, how: str, pipeline: Pipeline) -> None:
    proxy = pipeline.proxies[side]
    pipeline.random.choice([nothing, workload.write_large_transaction])(pipeline)
    time.sleep(pipeline.random.uniform(0, 0.5))
    if how == "stalled":
        proxy.stall()
    else:
        proxy.cut(tell_server=how == "cut")
    time.sleep(outage_seconds(pipeline))
    proxy.mend()


def fill_disk(disk: str, pipeline: Pipeline) -> None:
    def complaints() -> int:
        return sum(process.log().count("Make room") for process in pipeline.stages.values())

    def is_felt() -> bool:
        workload.add_ballast(pipeline)
        return complaints() > before

    before = complaints()
    with pipeline.disks[disk].full():
        pipeline.wait_until("a stage to meet the full disk", is_felt, pause=0.5)
        time.sleep(outage_seconds(pipeline))
    workload.drop_ballast(pipeline)


def on_kafka(pipeline: Pipeline) -> bool:
    return pipeline.queue == "kafka"


def is_polled(pipeline: Pipeline) -> bool:
    return pipeline.is_polled


def all_faults() -> list[Fault]:
    at_point, lost_answer, frozen = "`kill -9` at a named point", "A commit's answer lost", "Frozen, then woken"
    commits = {"capture": "queue", "staging": "queue", "apply": "target"}
    around_commits = [
        (stage, f"{what}-{when}-commit") for stage, what in commits.items() for when in ("before", "after")
    ]
    points: list[tuple[str, str, Act]] = [
        *((stage, point, nothing) for stage, point in around_commits),
        ("capture", "before-acknowledge", nothing),
        ("capture", "after-acknowledge", nothing),
        ("capture", "copying", workload.reload),
        ("capture", "schema-change-read", workload.add_column),
        ("apply", "schema-change-applied", workload.add_column),
        ("apply", "between-pieces", workload.write_large_transaction),
        ("apply", "exception-stored", workload.place_barred_order),
        ("apply", "exception-published", workload.place_barred_order),
    ]
    faults = [Fault(at_point, f"{stage} {point}", partial(kill_at, stage, point, act)) for stage, point, act in points]
    for when in ("before", "after"):
        poll, retry = f"poll-{when}-commit", f"retry-{when}-commit"
        faults.append(Fault(at_point, poll, partial(kill_at, "capture", poll, nothing), is_polled))
        faults.append(Fault(at_point, retry, partial(kill_retry_at, retry)))
    for stage in STAGES:
        before_commit = f"{commits[stage]}-before-commit"
        faults += [
            *[Fault("`kill -9` at random", stage, partial(kill, stage))] * 2,
            Fault("Started twice", stage, partial(start_twice, stage)),
            Fault(frozen, stage, partial(freeze, stage, None)),
            Fault(
                frozen,
                f"{stage} {before_commit}",
                partial(freeze, stage, before_commit),
                on_kafka if stage != "apply" else lambda _: True,
            ),
        ]
    for side in ("source", "target"):
        for how in ("cut", "half open", "stalled"):
            faults.append(
                Fault("A database connection cut or stalled", f"{side} {how}", partial(disturb_link, side, how))
            )
    return [
        *faults,
        Fault(lost_answer, "target", partial(lose_database_answer, "target")),
        Fault(lost_answer, "source", partial(lose_database_answer, "source"), lambda own: own.method == "trigger"),
        *(Fault(lost_answer, entry, partial(lose_kafka_answer, entry), on_kafka) for entry in ("shop", "outbound")),
        Fault("A full disk", "queue", partial(fill_disk, "queue"), lambda own: not on_kafka(own)),
        Fault("A full disk", "spill", partial(fill_disk, "spill"), is_polled),
    ]
