"""The time from a commit at the source until a reader of the target sees it, and what a steady flow and rest cost."""

import bisect
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from harness.waiting import RunFailed

from .backlog import new_trial
from .database import WORKLOADS
from .peers import STAGES, Freshet, Settings, Subscription
from .report import FRESHET_COLOUR, PEER_COLOUR, Options, print_costs, print_table
from .servers import Servers
from .usage import Meter, Usage
from .workloads import Workload

RATE = 1000
WARM_UP_SECONDS = 10
FLOW_SECONDS = 20
REST_SECONDS = 10
BROKER_WARM_UP_FLOWS = 5
POLL_SECONDS = 0.003
# Each transaction adds 1, and they arrive in commit order. So this says which have arrived.
ARRIVED = "select sum(balance) from branch"


@dataclass(frozen=True)
class Flow:
    # The 1st to the 99th percentile of the delay, in milliseconds.
    percentiles: list[float]
    rate: float
    usage: dict[str, Usage]
    # The CPU that each stage uses at rest, in percent of a core.
    idle: dict[str, float]


def watch(peer: Freshet | Subscription, seconds: float) -> list[tuple[int, float]]:
    """Runs the load. Returns samples of how many transactions had arrived, each with its time."""
    source = peer.trial.source
    pgbench = peer.trial.servers.pg_bin / "pgbench"
    options = f"-n -M prepared -c 4 -R {RATE} -T {seconds:.0f} -f".split()
    command: list[str | Path] = [pgbench, *options, WORKLOADS / "steady.sql", source.url]

    samples = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as load:
        while load.poll() is None or peer.target.value(ARRIVED) < source.value(ARRIVED):
            samples.append((peer.target.value(ARRIVED), time.time()))
            time.sleep(POLL_SECONDS)
    return [*samples, (peer.target.value(ARRIVED), time.time())]


def measure_flow(servers: Servers, scale: float, is_freshet: bool) -> Flow:
    with new_trial(servers, Workload(0, "call prefill(0)", ("select",))) as trial:
        peer = Freshet(trial, Settings()) if is_freshet else Subscription(trial)
        peer.start()
        warm_up_transactions, _ = watch(peer, max(1, WARM_UP_SECONDS * scale))[-1]

        seconds = max(1, FLOW_SECONDS * scale)
        meter = Meter(servers.pids | peer.pids())
        samples = watch(peer, seconds)
        usage = meter.end()
        idle = measure_idle(peer, REST_SECONDS * scale) if isinstance(peer, Freshet) else {}

        commits = trial.source.rows("select extract(epoch from at)::float8 from history order by at")
        delays = []
        for count, (committed_at,) in enumerate(commits, 1):
            if count > warm_up_transactions:
                _, seen_at = samples[bisect.bisect_left(samples, (count, 0))]
                delays.append(1000 * (seen_at - committed_at))

        if not peer.finish():
            raise RunFailed("after the steady flow, the tables differ")
        return Flow(statistics.quantiles(delays, n=100), len(delays) / seconds, usage, idle)


def measure_idle(peer: Freshet, seconds: float) -> dict[str, float]:
    meter = Meter(peer.trial.servers.pids | peer.pids())
    time.sleep(seconds)
    usage = meter.end()
    return {stage: 100 * usage[stage].cpu_seconds / seconds for stage in STAGES}


def warm_up(servers: Servers, scale: float) -> None:
    """A broker compiles its code for transactions during its first ten thousand or so, and takes half a core for it."""
    measure_flow(servers, BROKER_WARM_UP_FLOWS * scale, is_freshet=True)


def measure(servers: Servers, options: Options) -> None:
    flows: dict[str, list[Flow]] = {"Freshet": [], "Subscription": []}
    for number in range(options.runs):
        for label in reversed(flows) if number % 2 else flows:
            flows[label].append(measure_flow(servers, options.scale, is_freshet=label == "Freshet"))
    report(flows, options)


def report(flows: dict[str, list[Flow]], options: Options) -> None:
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    rows = []
    for (label, runs), colour in zip(flows.items(), [FRESHET_COLOUR, PEER_COLOUR], strict=True):
        medians = [statistics.median(run.percentiles[index] for run in runs) for index in range(99)]
        rate = statistics.median(run.rate for run in runs)
        rows.append([label, f"{rate:,.0f}", f"{medians[49]:.1f}", f"{medians[98]:.1f}"])
        axes.plot(range(1, 100), medians, label=label, color=colour)

    print_table(["Commit to visible", "Transactions/s", "p50, ms", "p99, ms"], rows)
    print_costs({label: [run.usage for run in runs] for label, runs in flows.items()})
    idle = [statistics.median(run.idle[stage] for run in flows["Freshet"]) for stage in STAGES]
    print_table(["Idle", *STAGES], [["% of a core", *(f"{share:.1f}" for share in idle)]])

    axes.set(title="Commit to visible at the target", xlabel="percentile", ylabel="ms", ylim=0)
    axes.legend()
    options.save_chart(figure, "latency")
