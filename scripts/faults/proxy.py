"""A TCP proxy on loopback that cuts, stalls and loses answers on request."""

import asyncio
import contextlib
import re
import threading
from dataclasses import dataclass

LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()


@dataclass(eq=False)
class Link:
    client: asyncio.StreamWriter
    server: asyncio.StreamWriter
    loses_answer: bool = False
    is_half_open: bool = False


class Proxy:
    def __init__(self, server_port: int) -> None:
        self.server_port = server_port
        self.links: set[Link] = set()
        self.half_open: list[Link] = []
        self.is_refusing = False
        self.flowing = asyncio.Event()
        self.flowing.set()
        # The next request that matches one of these reaches the server, and its connection ends in place of the answer.
        self.doomed: set[bytes] = set()
        listening = asyncio.run_coroutine_threadsafe(asyncio.start_server(self.serve, "127.0.0.1"), LOOP)
        self.listener = listening.result()
        self.port: int = self.listener.sockets[0].getsockname()[1]

    async def serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(client):
            if not self.is_refusing:
                answers, server = await asyncio.open_connection("127.0.0.1", self.server_port)
                link = Link(client, server)
                self.links.add(link)
                await asyncio.gather(self.carry(link, requests, server), self.carry(link, answers, client))
                self.links.discard(link)

    async def carry(self, link: Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while (data := await reader.read(1 << 18)) and await self.flowing.wait() and not link.is_half_open:
                if writer is link.client and link.loses_answer:
                    break
                for pattern in [own for own in self.doomed.copy() if writer is link.server and re.search(own, data)]:
                    self.doomed.discard(pattern)
                    link.loses_answer = True
                writer.write(data)
                await writer.drain()
        await self.flowing.wait()
        link.client.close()
        if not link.is_half_open:
            link.server.close()

    def cut(self, tell_server: bool = True) -> None:
        """A server that is not told keeps its sessions, with their locks and slots, until `forget`."""

        def cut_all() -> None:
            self.is_refusing = True
            for link in self.links:
                link.is_half_open = not tell_server
                link.client.transport.abort()
                self.half_open.append(link)

        LOOP.call_soon_threadsafe(cut_all)

    def stall(self) -> None:
        LOOP.call_soon_threadsafe(self.flowing.clear)

    def mend(self) -> None:
        LOOP.call_soon_threadsafe(setattr, self, "is_refusing", False)
        LOOP.call_soon_threadsafe(self.flowing.set)

    def forget(self) -> None:
        while self.half_open:
            LOOP.call_soon_threadsafe(self.half_open.pop().server.close)
