"""Deals the faults out, has them strike, and times each recovery."""

import collections
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from . import workload
from .pipeline import STAGES, Pipeline
from .server_faults import SERVER_FAULTS, Scene, ServerFault
from .stage_faults import TAKEOVERS, Fault, all_faults
from .waiting import ENDING, Stuck, Violation

Result = TypeVar("Result")
# Longer than a message's and a transaction's timeouts.
LONG_OUTAGE_SECONDS = 70


def on_each(pipelines: Iterable[Pipeline], work: Callable[[Pipeline], Result]) -> list[Result]:
    with ThreadPoolExecutor(max_workers=8) as pool:
        names = {pool.submit(work, pipeline): pipeline.name for pipeline in pipelines}
        try:
            for future in wait(names, return_when=FIRST_EXCEPTION).done:
                if isinstance(error := future.exception(), Violation | Stuck):
                    raise type(error)(f"{names[future]}: {error}")
                future.result()
        except BaseException:
            ENDING.set()
            raise
    return [future.result() for future in names]


class Campaign:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.began = scene, time.monotonic()
        self.faults: collections.Counter[str] = collections.Counter()
        # By the family, and whether the pipeline polls.
        self.recoveries: dict[tuple[str, bool], list[float]] = collections.defaultdict(list)

    def tell(self, text: str) -> None:
        sys.stderr.write(f"{time.monotonic() - self.began:5.0f} s  {text}\n")

    def deal(self) -> dict[str, list[Fault]]:
        """Every fault once, each to a pipeline that has few so far."""
        hands: dict[str, list[Fault]] = {pipeline.name: [] for pipeline in self.scene.pipelines}
        deck = all_faults()
        for fault in self.scene.random.sample(deck, len(deck)):
            able = [pipeline.name for pipeline in self.scene.pipelines if fault.applies_to(pipeline)]
            hands[min(self.scene.random.sample(able, len(able)), key=lambda name: len(hands[name]))].append(fault)
        return hands

    def recover(self, family: str, pipeline: Pipeline) -> float:
        mended = time.monotonic()
        workload.wait_for_flow(pipeline)
        seconds = time.monotonic() - mended
        for row in (family, "All"):
            self.recoveries[row, pipeline.is_polled].append(seconds)
        return seconds

    def strike_stage(self, fault: Fault, pipeline: Pipeline) -> None:
        try:
            fault.strike(pipeline)
            seconds = self.recover(fault.family, pipeline)
        except Stuck as error:
            raise Stuck(f"{fault.family}, {fault.detail}: {error}") from None
        for proxy in pipeline.proxies.values():
            proxy.forget()
        self.tell(f"{pipeline.name}: {fault.family}, {fault.detail}: flowing after {seconds:.1f} s")

    def strike_stages(self, decks: int) -> None:
        deals = [self.deal() for _ in range(decks)]

        def play(pipeline: Pipeline) -> None:
            for fault in (fault for hands in deals for fault in hands[pipeline.name]):
                self.strike_stage(fault, pipeline)

        on_each(self.scene.pipelines, play)
        self.faults.update(fault.family for hands in deals for hand in hands.values() for fault in hand)

    def strike_server(self, fault: ServerFault, may_be_long: bool) -> None:
        scene = self.scene
        struck = scene.on_kafka() if fault.is_of_kafka else scene.pipelines
        is_long = may_be_long and scene.random.random() < 0.15
        seconds = LONG_OUTAGE_SECONDS if is_long else scene.random.uniform(1, 3)
        for provoke in (workload.place_barred_order, workload.write_large_transaction):
            provoke(scene.random.choice(struck))
        with fault.outage(scene):
            # So that a stage also starts while its server is away.
            pipeline, stage = scene.random.choice(struck), scene.random.choice(STAGES)
            pipeline.kill(stage)
            pipeline.start(stage)
            time.sleep(seconds)
        slowest = max(on_each(struck, lambda pipeline: self.recover(fault.family, pipeline)))
        while scene.afterwards:
            scene.afterwards.pop()()
        self.faults[fault.family] += 1
        self.tell(f"{fault.family}, {fault.detail}, for {seconds:.0f} s: all flowing after {slowest:.1f} s")

    def run(self, least_faults: int) -> None:
        """A round has every fault at least once."""
        is_long = least_faults > 0
        while not self.faults or self.faults.total() < least_faults:
            self.strike_stages(decks=5 if is_long else 1)
            for fault in self.scene.random.sample(SERVER_FAULTS, len(SERVER_FAULTS)):
                self.strike_server(fault, may_be_long=is_long)

    def report(self) -> str:
        def spread(seconds: list[float]) -> str:
            return f"{statistics.median(seconds):.1f}, {max(seconds):.1f}" if seconds else ""

        lines = ["| Fault | Count | `redo` and `trigger` | Polls |", "|---|---|---|---|"]
        for family, count in [*self.faults.most_common(), ("All", self.faults.total())]:
            logs, polls = (spread(self.recoveries[family, is_polled]) for is_polled in (False, True))
            lines.append(f"| {family} | {count:,} | {logs} | {polls} |")
        lines += [
            "The times to recover are in seconds: the median, then the longest.",
            f"A standby took over {len(TAKEOVERS.seconds)} times, from the freeze in: {spread(TAKEOVERS.seconds)}",
            f"Takeovers that a frozen process's SQLite lock held up: {TAKEOVERS.blocked}",
        ]
        return "\n".join(lines)
