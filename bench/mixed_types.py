"""Times sums whose operands differ in type, beside the same sums of one type."""

import os
import statistics
import time
from importlib import import_module
from unittest import mock

import numpy as np

from programs import LOCAL, SHARED_BLOCKS, Route, WorkerProcess, start_worker
from report import Figure, Plan, Results, Targets, size_text

# The operands' types, the result's, the weights, and the one type to compare with.
Case = tuple[list[str], str, list[float] | None, str]
CASES: list[Case] = [
    (["f32", "bf16"], "f32", None, "f32"),
    (["f32", "bf16"], "f32", [0.999, 0.001], "f32"),
    (["bf16", "f32"], "bf16", None, "bf16"),
    (["u16", "f32"], "f32", [1, -1], "f32"),
    (["f16", "f32", "bf16"], "f16", [1, 0.5, -0.5], "f16"),
]
PATTERN = 4096  # elements, which each array repeats


def rate(worker: WorkerProcess, route: Route, plan: Plan, case: Case) -> Figure:
    # Here, since only this section needs ml_dtypes.
    judge, library = import_module("harness.judge"), import_module("harness.library")
    kinds, out_type, weights, _ = case
    rng, count = np.random.default_rng(0), plan.large // 4
    patterns = [(rng.random(PATTERN) * 999).astype(judge.TYPES[kind]) for kind in kinds]
    right = judge.expected(patterns, weights, out_type=out_type)
    with (
        mock.patch.dict(os.environ, route.environment(), clear=True),
        library.Client(route.endpoint(worker)) as client,
    ):
        arrays = [np.tile(pattern, count // PATTERN) for pattern in [*patterns, 0 * right]]
        if route.in_blocks:
            arrays = [client.share(array) for array in arrays]
        job = library.job(arrays[:-1], arrays[-1], weights, out_type=out_type)
        seconds: list[float] = []
        while len(seconds) < 4 or sum(seconds[1:]) < plan.seconds / 2:
            start = time.perf_counter()
            client.run(job)
            seconds.append(time.perf_counter() - start)
        if arrays[-1].tobytes() != right.tobytes() * (count // PATTERN):
            raise RuntimeError(f"the sum of {kinds} is wrong")
    return Figure(sum(a.nbytes for a in arrays) / statistics.median(seconds[1:]) / 1e9, "GB/s")


def speed(plan: Plan) -> Results:
    """Operands of different types, beside the same sum in one type."""
    table = Targets(f"Mixed types, with as many elements as {size_text(plan.large)} of f32")
    with start_worker() as worker:
        for route in LOCAL, SHARED_BLOCKS:
            for case in CASES:
                kinds, out_type, weights, one = case
                work = f"{route.name}: {' + '.join(kinds)} to {out_type}"
                ours = rate(worker, route, plan, case)
                theirs = rate(worker, route, plan, ([one] * len(kinds), one, weights, one))
                table.at_least(work + ", weighted" * bool(weights), ours, f"all {one}", theirs, 0.9)
    yield table
