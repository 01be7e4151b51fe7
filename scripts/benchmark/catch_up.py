"""The measures that time a backlog."""

from functools import partial

from . import workloads
from .backlog import measure_backlogs
from .debezium import Debezium
from .peers import CaptureAlone, PeerFactory, Settings, Subscription
from .report import Options, bar_chart, print_rates
from .servers import Servers
from .workloads import Workload

PAIR: dict[str, PeerFactory] = {"Freshet": Settings(), "Subscription": Subscription}
# Every row passes and keeps its values, so that the target has the same work as without rules.
CLOSURES = """
subset("public.acc_transaction", |row| row.account_id >= 0);
transform("public.acc_transaction", |row| { row.txn_type_cd = row.txn_type_cd.to_upper(); row });
include("public.branch");
"""
# These read the key, so that no earlier answer can serve.
CLOSURES_ON_KEYS = """
subset("public.acc_transaction", |row| row.txn_id >= 0);
transform("public.acc_transaction", |row| { if row.txn_id >= 0 { row.txn_type_cd = row.txn_type_cd.to_upper(); } row });
include("public.branch");
"""
DECLARATIONS = """
include("public.*");
exclude("public.audit_*");
rename_column("public.acc_transaction", "txn_type_cd", "kind");
"""
RENAMING = "alter table acc_transaction rename txn_type_cd to kind"
ADVERSE_CONDITIONS: dict[str, PeerFactory] = {
    "1% conflicts": Settings(conflicts=True),
    "Target 10 ms away": Settings(round_trip_seconds=0.010),
}
RULES: dict[str, PeerFactory] = {
    "Rules without closures": Settings(rules=DECLARATIONS, at_target=RENAMING),
    "Two closures": Settings(rules=CLOSURES),
    "Two closures on unique values": Settings(rules=CLOSURES_ON_KEYS),
}
SLEEPING_TRIGGER = """
create function wait() returns trigger language plpgsql as 'begin perform pg_sleep(0.001); return null; end';
do $$ declare name text; begin for name in select tablename from pg_tables where schemaname = 'public' loop
    execute format('create trigger wait after insert or update or delete on %I for each row execute function wait();
                    alter table %1$I enable always trigger wait', name);
end loop; end $$
"""


def warm_up(servers: Servers, scale: float) -> None:
    """A new broker spends its first minute compiling itself, and a new database creating its log files."""
    measure_backlogs(servers, 1, (workloads.both(scale), {f"{number}": Settings() for number in range(3)}))


def beside_subscription(
    servers: Servers, options: Options, name: str, workload: Workload, variations: dict[str, PeerFactory]
) -> None:
    factories = PAIR if options.is_plain else PAIR | variations
    measurements = measure_backlogs(servers, options.runs, (workload, factories))
    print_rates(measurements, {"Freshet": "Subscription"} | dict.fromkeys(variations, "Freshet"))
    options.save_chart(bar_chart(name, measurements), name)


def ledger(servers: Servers, options: Options) -> None:
    beside_subscription(servers, options, "ledger", workloads.ledger(options.scale), RULES | ADVERSE_CONDITIONS)


def bank(servers: Servers, options: Options) -> None:
    beside_subscription(servers, options, "bank", workloads.bank(options.scale), ADVERSE_CONDITIONS)


def load(servers: Servers, options: Options) -> None:
    beside_subscription(servers, options, "load", workloads.load(options.scale), {})


def capture(servers: Servers, options: Options) -> None:
    factories: dict[str, PeerFactory] = {"Freshet": CaptureAlone, "Debezium": Debezium}
    measurements = measure_backlogs(servers, options.runs, (workloads.ledger(options.scale), factories))
    print_rates(measurements, {"Freshet": "Debezium"})
    options.save_chart(bar_chart("ledger into Kafka", measurements), "capture")


def growth(servers: Servers, options: Options) -> None:
    measurements = measure_backlogs(
        servers,
        options.runs,
        (workloads.ledger(options.scale), {"ledger": Settings()}),
        (workloads.ledger(10 * options.scale), {"Ten times the backlog": Settings()}),
    )
    print_rates(measurements, {"Ten times the backlog": "ledger"})


def tables(servers: Servers, options: Options) -> None:
    measurements = measure_backlogs(
        servers,
        options.runs,
        (workloads.ledger(options.scale), {"ledger": Settings()}),
        (workloads.many_tables(options.scale), {"1,000 tables": Settings()}),
    )
    print_rates(measurements, {"1,000 tables": "ledger"})


def transaction(servers: Servers, options: Options) -> None:
    workload = workloads.one_transaction(options.scale)
    measurements = measure_backlogs(servers, options.runs, (workload, {"One transaction": Settings()}))
    print_rates(measurements, {})


def parallel(servers: Servers, options: Options) -> None:
    chosen = {"ledger": workloads.ledger(options.scale / 100), "bank": workloads.bank(options.scale / 40)}
    for name, workload in chosen.items():
        factories: dict[str, PeerFactory] = {"Subscription": partial(Subscription, at_target=SLEEPING_TRIGGER)}
        for count in (1, 4, 8):
            factories[f"{name}, parallelism {count}"] = Settings(
                apply=f"parallelism = {count}", at_target=SLEEPING_TRIGGER
            )
        measurements = measure_backlogs(servers, options.runs, (workload, factories))
        print_rates(measurements, dict.fromkeys(list(factories)[1:], "Subscription"))
        options.save_chart(bar_chart("A target that sleeps 1 ms a row", measurements), f"parallel-{name}")


def streams(servers: Servers, options: Options) -> None:
    split = (("public.acc_transaction",), ("public.account", "public.branch", "public.history", "public.teller"))
    factories = {
        "One stream": Settings(),
        "Two streams": Settings(streams=split),
        "One stream, parallelism 4": Settings(apply="parallelism = 4"),
    }
    measurements = measure_backlogs(servers, options.runs, (workloads.both(options.scale), factories))
    print_rates(measurements, dict.fromkeys(list(factories)[1:], "One stream"))
