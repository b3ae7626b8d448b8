"""Records the files that plot.py draws."""

from programs import BIN, bench, need_gpu, run, start_worker
from report import Plan, Results, Table


def traces(plan: Plan) -> Results:
    """Timelines of one stream and of two, for plot.py."""
    need_gpu()
    plan.folder.mkdir(parents=True, exist_ok=True)
    table = Table(f"Traces in {plan.folder}", ["File", "Rate while tracing"])
    for transport in "shared", "tcp":
        for streams in 1, 2:
            path = plan.folder / f"trace-{transport}-{streams}.json"
            shared, pipeline = transport == "shared", {"streams": streams}
            with start_worker("--trace", path, devices=["cuda:0"], pipeline=pipeline) as worker:
                row = bench(worker.ipc if shared else worker.tcp, plan.large, 0.01, shared=shared)
            table.rows.append([path.name, row.rate])
    yield table


def tune(plan: Plan) -> Results:
    """The sweep of `gpu-sumd --tune`, for plot.py."""
    need_gpu()
    plan.folder.mkdir(parents=True, exist_ok=True)
    path = plan.folder / "tune.txt"
    sweep = run(BIN / "gpu-sumd", "--tune").stderr
    path.write_text(sweep)
    yield f"In {path}:\n\n```\n{sweep}```"
