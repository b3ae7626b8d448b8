"""What stands between a client and its workers: a slow link, or one address for several."""

import asyncio
import contextlib
import itertools
import socket
import threading
import time

PACKET = 4096


class Relay:
    """Forwards each of `routes` addresses on loopback to its list of workers, which take the
    connections in turn. With `bits_a_second`, all of them share one link of that speed each way.
    A small `buffer` lets a sender see the link's speed, as a real network does."""

    def __init__(self, *routes, bits_a_second=None, buffer=None):
        self.routes, self.rate = routes, bits_a_second and bits_a_second / 8
        self.listeners = [socket.create_server(("127.0.0.1", 0), backlog=1024) for _ in routes]
        self.buffer = buffer or 1 << 16
        for listener in self.listeners if buffer else []:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer)
        self.tcp = ",".join(f"tcp://127.0.0.1:{s.getsockname()[1]}" for s in self.listeners)
        self.carried, self.free_at = {"up": 0, "down": 0}, {"up": 0, "down": 0}
        self.loop, self.stopping, self.writers = asyncio.new_event_loop(), asyncio.Event(), []
        self.thread = threading.Thread(target=self.loop.run_until_complete, args=[self.serve()])

    async def forward(self, reader, writer, way):
        size = max(PACKET, int(self.rate / 400)) if self.rate else 1 << 16
        with contextlib.suppress(OSError):
            while data := await reader.read(size):
                self.carried[way] += len(data)
                if self.rate:  # a link may catch up for 20 ms, so that sleeping loses no time
                    now = time.monotonic()
                    self.free_at[way] = max(self.free_at[way], now - 0.02) + len(data) / self.rate
                    await asyncio.sleep(self.free_at[way] - now)
                writer.write(data)
                await writer.drain()
        writer.close()

    def acceptor(self, workers):
        turns = itertools.cycle(workers)

        async def accept(reader, writer):
            self.writers.append(writer)
            with contextlib.suppress(OSError, asyncio.CancelledError):
                far_reader, far_writer = await asyncio.open_connection(
                    "127.0.0.1", next(turns).port
                )
                self.writers.append(far_writer)
                await asyncio.gather(
                    self.forward(reader, far_writer, "up"), self.forward(far_reader, writer, "down")
                )
            writer.close()

        return accept

    async def serve(self):
        servers = [
            await asyncio.start_server(self.acceptor(workers), sock=listener, limit=self.buffer)
            for workers, listener in zip(self.routes, self.listeners, strict=True)
        ]
        await self.stopping.wait()
        for server in servers:
            server.close()
        for writer in self.writers:
            writer.transport.abort()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def cut(self):
        """Resets every connection, with whatever is on its way."""

        def abort():
            while self.writers:
                self.writers.pop().transport.abort()

        self.loop.call_soon_threadsafe(abort)

    def cut_often(self, rng):
        """Also catches the connections that clients make to recover."""
        for _ in range(5):
            self.cut()
            time.sleep(rng.uniform(0, 0.05))

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self.stopping.set)
        self.thread.join()
        self.loop.close()
