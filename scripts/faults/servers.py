"""The servers and disks of a run, each in a folder of its own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .proxy import Proxy
from .waiting import run, wait_until

SCRIPTS = Path(__file__).resolve().parents[1]
SERVER = SCRIPTS / "server"
CATCH_UP_SECONDS = 50


class Disk:
    """A file system in memory, which can be shrunk to what it holds."""

    def __init__(self, path: Path, cleanup: contextlib.ExitStack) -> None:
        self.path = path
        run(SERVER, "mount", path)
        cleanup.callback(run, SERVER, "unmount", path)

    @contextlib.contextmanager
    def full(self) -> Iterator[None]:
        has_room = threading.Event()

        def keep_full() -> None:
            while not has_room.wait(0.1):
                usage = os.statvfs(self.path)
                if usage.f_bfree > 0:
                    used = max(1, usage.f_blocks - usage.f_bfree) * usage.f_frsize
                    # It fails if a file has grown meanwhile.
                    subprocess.run([SERVER, "resize", self.path, str(used)], capture_output=True, check=False)

        filler = threading.Thread(target=keep_full)
        filler.start()
        try:
            yield
        finally:
            has_room.set()
            filler.join()
            run(SERVER, "resize", self.path)


class Server:
    def __init__(self, home: Path, cleanup: contextlib.ExitStack) -> None:
        self.home, self.port = home, int(run(SERVER, "port", home))
        self.disk = Disk(home / "data", cleanup)
        cleanup.callback(self.crash)

    def crash(self) -> None:
        run(SERVER, "crash", self.home)

    def logged(self, text: str) -> int:
        return (self.home / "log").read_text(errors="replace").count(text)


class Postgres(Server):
    def start(self) -> None:
        run(SERVER, "postgres", self.home, "shared_buffers = 64MB\nmax_wal_size = 128MB\nmax_connections = 300")

    def url(self, database: str, port: int | None = None) -> str:
        return f"postgres://postgres:freshet@127.0.0.1:{port or self.port}/{database}?sslmode=disable"


class Broker(Server):
    """Clients reach it through a proxy, and the other brokers directly."""

    def __init__(self, home: Path, number: int, cleanup: contextlib.ExitStack) -> None:
        super().__init__(home, cleanup)
        self.number, self.proxy = number, Proxy(self.port)
        self.controller, self.peer = (run(SERVER, "port", home, name) for name in ("controller", "peer"))
        self.voters = ""

    def start(self) -> None:
        properties = f"""
node.id={self.number}
controller.quorum.voters={self.voters}
listeners=PLAINTEXT://127.0.0.1:{self.port},CONTROLLER://127.0.0.1:{self.controller},PEER://127.0.0.1:{self.peer}
advertised.listeners=PLAINTEXT://127.0.0.1:{self.proxy.port},PEER://127.0.0.1:{self.peer}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,PEER:PLAINTEXT
inter.broker.listener.name=PEER
offsets.topic.replication.factor=3
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
transaction.state.log.num.partitions=3
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
log.cleaner.dedupe.buffer.size=8388608"""
        run(SERVER, "kafka", self.home, "ZnJlc2hldC1jaGFvcy0wMQ", properties)

    def shut_down(self) -> None:
        pid = int((self.home / "pid").read_text())
        os.kill(pid, signal.SIGTERM)
        command = Path(f"/proc/{pid}/cmdline")

        def has_ended() -> bool:
            with contextlib.suppress(OSError):
                return not command.read_bytes()
            return True

        wait_until("the broker to shut down", has_ended)


class Cluster:
    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.brokers = [Broker(folder / f"broker{number}", number, cleanup) for number in (1, 2, 3)]
        for broker in self.brokers:
            broker.voters = ",".join(f"{own.number}@127.0.0.1:{own.controller}" for own in self.brokers)
        self.bootstrap = ",".join(f"127.0.0.1:{broker.proxy.port}" for broker in self.brokers)

    def metadata(self) -> Any:
        listed = subprocess.run(["kcat", "-b", self.bootstrap, "-LJ", "-m", "2"], capture_output=True, check=False)
        return json.loads(listed.stdout or '{"brokers": [], "topics": []}')

    def behind(self) -> list[Broker]:
        """Those that are away, or out of step for some partition."""
        metadata = self.metadata()
        lists = [metadata["brokers"], *(part["isrs"] for topic in metadata["topics"] for part in topic["partitions"])]
        present = [{item["id"] for item in own} for own in lists]
        return [broker for broker in self.brokers if any(broker.number not in ids for ids in present)]

    def wait_until_whole(self) -> None:
        """After all have been killed, Kafka can mark a follower's partitions as failed until that is restarted."""
        restart_at = time.monotonic() + CATCH_UP_SECONDS

        def is_whole() -> bool:
            nonlocal restart_at
            behind = self.behind()
            if behind and time.monotonic() > restart_at:
                sys.stderr.write(f"broker {behind[0].number} is restarted, since it does not catch up\n")
                behind[0].crash()
                behind[0].start()
                restart_at = time.monotonic() + CATCH_UP_SECONDS
            return not behind

        wait_until("three brokers in step", is_whole, pause=0.5)

    def leader_of(self, name: str) -> Broker:
        self.wait_until_whole()
        topic = next(topic for topic in self.metadata()["topics"] if topic["topic"] == name)
        return self.brokers[int(topic["partitions"][0]["leader"]) - 1]


class Servers:
    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.source, self.target = Postgres(folder / "source", cleanup), Postgres(folder / "target", cleanup)
        self.kafka = Cluster(folder, cleanup)
