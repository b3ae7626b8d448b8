"""What the link to the first GPU can carry, measured with CuPy: link.py BYTES

For each line of input, prints one of JSON, in GB/s: "limit" for two pinned copies in while one goes
out, "both_ways" for one in and one out, and "h2d" for copies in alone. Each is the median of the
best of several ways to spread the copies over streams.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import cupy
import cupyx
import numpy as np
from cupy.cuda import runtime

from report import MIB

A, B, C = range(3)  # A and B go in, and C comes out
REPEATS = 7

# The stream for one piece of one array.
Layout = Callable[[int, int], int]
LAYOUTS: list[Layout] = [
    lambda array, piece: array,
    lambda array, piece: int(array == C),
    lambda array, piece: piece % 2,
    lambda array, piece: piece % 3,
]


class Link:
    def __init__(self, size: int) -> None:
        self.size = size
        self.host = [cupyx.empty_pinned(size, np.uint8) for _ in (A, B, C)]
        self.gpu = [cupy.empty(size, np.uint8) for _ in (A, B, C)]
        self.streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
        for array in A, B, C:
            self.host[array].fill(array)
        self.gpu[C].set(self.host[B])
        runtime.deviceSynchronize()

    def rate(self, arrays: list[int], step: int, layout: Layout) -> float:
        copies = []
        for piece, at in enumerate(range(0, self.size, step)):
            for array in arrays:
                host, gpu = self.host[array].ctypes.data + at, self.gpu[array].data.ptr + at
                size, stream = min(step, self.size - at), self.streams[layout(array, piece)].ptr
                if array == C:
                    copies.append((host, gpu, size, runtime.memcpyDeviceToHost, stream))
                else:
                    copies.append((gpu, host, size, runtime.memcpyHostToDevice, stream))
        times = []
        for _ in range(REPEATS):
            start = time.perf_counter()
            for copy in copies:
                runtime.memcpyAsync(*copy)
            runtime.deviceSynchronize()
            times.append(time.perf_counter() - start)
        return len(arrays) * self.size / statistics.median(times) / 1e9

    def best_rate(self, arrays: list[int]) -> float:
        steps = self.size, 16 * MIB
        return max(self.rate(arrays, step, layout) for step in steps for layout in LAYOUTS)

    def check(self) -> None:
        arrived = [(self.gpu[A].get(), A), (self.gpu[B].get(), B), (self.host[C], B)]
        if not all((data == value).all() for data, value in arrived):
            raise RuntimeError("a copy did not arrive")


def main() -> None:
    link = Link(int(sys.argv[1]))
    for _ in sys.stdin:
        ways = {"limit": [A, B, C], "h2d": [A, B], "both_ways": [A, C]}
        rates = {name: link.best_rate(arrays) for name, arrays in ways.items()}
        print(json.dumps(rates), flush=True)
    link.check()


if __name__ == "__main__":
    main()
