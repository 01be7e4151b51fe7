"""The faults that strike a server which the pipelines share. Each lasts while its context is open."""

import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from . import workload
from .pipeline import Pipeline
from .servers import Broker, Postgres, Server, Servers
from .waiting import wait_until


@dataclass
class Scene:
    servers: Servers
    pipelines: list[Pipeline]
    random: random.Random
    # What is left to mend once the pipelines have recovered.
    afterwards: list[Callable[[], None]] = field(default_factory=list)

    def on_kafka(self) -> list[Pipeline]:
        return [pipeline for pipeline in self.pipelines if pipeline.queue == "kafka"]

    def a_leader(self) -> Broker:
        pipeline, entry = self.random.choice(self.on_kafka()), self.random.choice(["shop", "outbound"])
        return self.servers.kafka.leader_of(f"{pipeline.name}.{entry}")


@dataclass
class ServerFault:
    family: str
    detail: str
    outage: Callable[[Scene], contextlib.AbstractContextManager[None]]
    is_of_kafka: bool = True


@contextlib.contextmanager
def crashed(*servers: Broker | Postgres) -> Iterator[None]:
    for server in servers:
        server.crash()
    yield
    for server in servers:
        server.start()


@contextlib.contextmanager
def restart_broker(scene: Scene) -> Iterator[None]:
    broker = scene.a_leader()
    broker.shut_down()
    yield
    broker.start()


@contextlib.contextmanager
def lose_leader(scene: Scene) -> Iterator[None]:
    """It stays down until all pipelines flow without it."""
    broker = scene.a_leader()
    broker.crash()
    yield
    scene.afterwards.append(broker.start)


@contextlib.contextmanager
def cut_off_kafka(scene: Scene, is_stalled: bool) -> Iterator[None]:
    proxies = [broker.proxy for broker in scene.servers.kafka.brokers]
    for proxy in proxies:
        if is_stalled:
            proxy.stall()
        else:
            proxy.cut()
    yield
    for proxy in proxies:
        proxy.mend()
        proxy.forget()


@contextlib.contextmanager
def filled(server: Server, pipeline: Pipeline) -> Iterator[None]:
    def complaints() -> int:
        # A broker that writes to a mapped file gets a signal in place of the error.
        return server.logged("No space left on device") + server.logged("unsafe memory access")

    def is_felt() -> bool:
        workload.add_ballast(pipeline)
        return complaints() > before

    before = complaints()
    with server.disk.full():
        wait_until("the server to meet its full disk", is_felt, pause=0.5)
        yield
    workload.drop_ballast(pipeline)


@contextlib.contextmanager
def fill_target(scene: Scene) -> Iterator[None]:
    target = scene.servers.target
    with filled(target, scene.random.choice(scene.pipelines)):
        yield

    def is_up() -> bool:
        # It shuts down if it cannot write its log.
        target.start()
        return scene.pipelines[0].target.attempt("select") is not None

    wait_until("the target", is_up)


@contextlib.contextmanager
def fill_broker(scene: Scene) -> Iterator[None]:
    broker = scene.a_leader()
    with filled(broker, scene.random.choice(scene.on_kafka())):
        yield
    broker.crash()
    broker.start()


BROKERS, LINKS, CRASHES = "A broker restarted or lost", "Kafka cut off or stalled", "A database crashed"
SERVER_FAULTS = [
    ServerFault(BROKERS, "a leader restarted", restart_broker),
    ServerFault(BROKERS, "a leader lost", lose_leader),
    ServerFault(BROKERS, "all three killed", lambda scene: crashed(*scene.servers.kafka.brokers)),
    ServerFault(LINKS, "cut", lambda scene: cut_off_kafka(scene, is_stalled=False)),
    ServerFault(LINKS, "stalled", lambda scene: cut_off_kafka(scene, is_stalled=True)),
    ServerFault(CRASHES, "source", lambda scene: crashed(scene.servers.source), is_of_kafka=False),
    ServerFault(CRASHES, "target", lambda scene: crashed(scene.servers.target), is_of_kafka=False),
    ServerFault("A full disk", "target", fill_target, is_of_kafka=False),
    ServerFault("A full disk", "broker", fill_broker),
]
