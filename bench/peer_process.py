"""One side of a peer, as a process of its own: peer_process.py NAME server|client PORT...

A client prints a line when it is ready, reads a line of JSON that says what to time, and answers
with a line of JSON: median seconds, from calls whose results it has checked.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from peer_services import LANES, PEERS, Add, Array, Peer
from report import MIB

STRIPINGS = [(8, 1), (8, 4), (16, 1), (16, 4)]  # lanes, and MiB of each operand in a call


def median_seconds(call: Callable[[], Array], expected: Array, seconds: float) -> float:
    """The first call, which is checked, also warms up."""
    if not np.array_equal(call(), expected):
        raise RuntimeError("the peer gave a wrong sum")
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def best_striped(
    add: Add, a: Array, b: Array, expected: Array, seconds: float
) -> tuple[float, str]:
    c = np.empty_like(a)
    pool = ThreadPoolExecutor(LANES)

    def striped(lanes: int, step: int) -> Array:
        def run_lane(lane: int) -> None:
            for at in range(lane * step, a.size, lanes * step):
                c[at : at + step] = add(a[at : at + step], b[at : at + step], lane)

        list(pool.map(run_lane, range(lanes)))
        return c

    results = []
    for lanes, mib in STRIPINGS:
        c.fill(-1)
        call = partial(striped, lanes, mib * MIB // c.itemsize)
        results.append((median_seconds(call, expected, seconds), f"{lanes} x {mib} MiB"))
    return min(results)


def run_client(peer: Peer, ports: list[int]) -> None:
    add = peer.client(ports)
    ones = np.ones(1024, np.float32)
    for lane in range(LANES):
        add(ones, ones, lane)
    print("ready", flush=True)

    order = json.loads(sys.stdin.readline())
    plain: dict[int, float] = {}
    striped = None
    for size in order["sizes"]:
        a, b = np.random.default_rng(size).random((2, size // 4), dtype=np.float32)
        expected = a + b
        if size <= (peer.largest or size):
            plain[size] = median_seconds(partial(add, a, b, 0), expected, order["seconds"])
        if size == order["striped_size"] and peer.striped:
            striped = best_striped(add, a, b, expected, order["seconds"])
    print(json.dumps({"plain": list(plain.items()), "striped": striped}), flush=True)


def main() -> None:
    name, side, *words = sys.argv[1:]
    peer, ports = PEERS[name], [int(word) for word in words]
    if side == "server" and peer.server:
        peer.server(ports)
    else:
        run_client(peer, ports)


if __name__ == "__main__":
    main()
