#!/usr/bin/env python3
"""Draws the pictures of the docs, from what `run.py traces tune` and `run.py --json` record."""

import argparse
import json
import re
from bisect import bisect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

PHASES = {
    "stage": "#999999",
    "H2D": "#0072b2",
    "kernel": "#d55e00",
    "D2H": "#009e73",
    "unstage": "#cc79a7",
    "check": "#f0e442",
    "fold": "#e69f00",
    "round": "#56b4e9",
}


@dataclass(frozen=True)
class Span:
    track: str
    phase: str
    start: float  # milliseconds
    length: float


def read_trace(path: Path) -> list[Span]:
    """The spans of the first GPU, in order of time."""
    events = json.loads(path.read_text())
    tracks = {
        (event["pid"], event["tid"]): event["args"]["name"]
        for event in events
        if event["ph"] == "M" and event["name"] == "thread_name"
    }
    spans = [event for event in events if event["ph"] == "X"]
    if not spans:
        raise SystemExit(f"{path} has no work on a GPU in it")
    gpu = min(event["pid"] for event in spans)
    return [
        Span(tracks[gpu, event["tid"]], event["name"], event["ts"] / 1e3, event["dur"] / 1e3)
        for event in sorted(spans, key=lambda event: event["ts"])
        if event["pid"] == gpu
    ]


def draw_trace(axes: Axes, spans: list[Span], window: float) -> None:
    """Draws the `window` milliseconds that are fullest of long copies: the steady state. Small
    sums need no copies, and then every span counts."""
    counted = [span for span in spans if span.phase == "H2D"] or spans
    starts = [span.start for span in counted]
    _, origin = max(
        (sum(span.length**2 for span in counted[i : bisect(starts, start + window)]), start)
        for i, start in enumerate(starts)
    )
    shown = [span for span in spans if -span.length < span.start - origin < window]
    tracks = sorted({span.track for span in shown}, key=lambda name: (name[:3], len(name), name))
    for span in shown:
        axes.barh(
            tracks.index(span.track),
            span.length,
            height=0.7,
            left=span.start - origin,
            color=PHASES[span.phase],
        )
    streams = len({span.track for span in spans if span.track.startswith("stream")})
    axes.set_title("One stream" if streams == 1 else f"{streams} streams", loc="left")
    axes.set_yticks(range(len(tracks)), tracks)
    axes.set_ylim(len(tracks) - 0.5, -0.5)
    axes.set_xlim(0, window)


def plot_traces(paths: list[Path], window: float) -> Figure:
    traces = [read_trace(path) for path in paths]
    heights = [len({span.track for span in spans}) for spans in traces]
    figure = Figure((9, 0.8 + 0.6 * len(traces) + 0.35 * sum(heights)), layout="constrained")
    column = figure.subplots(len(traces), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, spans in zip(column, traces, strict=True):
        draw_trace(axes, spans, window)
    column[-1].set_xlabel("milliseconds")
    seen = {span.phase for spans in traces for span in spans}
    patches = [Patch(color=color, label=phase) for phase, color in PHASES.items() if phase in seen]
    figure.legend(handles=patches, loc="outside upper right", ncols=len(patches), frameon=False)
    return figure


def plot_tune(path: Path) -> Figure:
    """A line for each slot size, leaving out the later rows that vary only the block size."""
    text = path.read_text()
    limit = re.search(r"link limit: ([\d.]+) GB/s", text)
    rates: dict[str, dict[int, float]] = {}
    for streams, slot, rate in re.findall(r"(?m)^ *(\d+) +(\d+\w+) +\d+ +([\d.]+) +\d+%", text):
        rates.setdefault(slot, {}).setdefault(int(streams), float(rate))
    if not limit or not rates:
        raise SystemExit(f"{path} is not the table that gpu-sumd --tune prints")

    figure = Figure((8, 4), layout="constrained")
    axes = figure.subplots()
    for slot, line in rates.items():
        counts = sorted(line)
        axes.plot(counts, [line[count] for count in counts], marker="o", label=f"{slot} slots")
    axes.axhline(float(limit[1]), color="black", linestyle="--", label="link limit")
    axes.set(xlabel="streams", ylabel="GB/s", ylim=(0, None))
    axes.set_xticks(sorted({count for line in rates.values() for count in line}))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def times_of(tables: list[Any], work: str) -> dict[str, float]:
    """Milliseconds by contender. A section's first table has the peers, and its second ours."""
    peers, targets = tables[:2]
    cells = next(row for row in peers["rows"] if row[0] == work)
    found = dict(zip(peers["columns"][1:], cells[1:], strict=True))
    for name, ours, *_ in targets["rows"]:
        if name.startswith(f"{work},") and ours["unit"] == "µs":
            found[f"gpu-sum{name.removeprefix(work)}"] = ours
    return {name: figure["value"] / 1e3 for name, figure in found.items()}


def plot_peers(path: Path) -> Figure:
    results = json.loads(path.read_text())
    figure = Figure((9, 5.5), layout="constrained")
    for axes, section, title in zip(
        figure.subplots(2),
        ["groups", "totals"],
        ["All-reduce of {}", "{} to one total"],
        strict=True,
    ):
        work = results[section][0]["rows"][-1][0]
        times = dict(sorted(times_of(results[section], work).items(), key=lambda item: -item[1]))
        colors = ["#0072b2" if name.startswith("gpu-sum") else "#999999" for name in times]
        axes.bar_label(axes.barh(list(times), list(times.values()), color=colors), fmt=" %.0f ms")
        axes.set_title(title.format(work), loc="left")
        axes.margins(x=0.1)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    pictures = parser.add_subparsers(dest="picture", required=True)
    traces = pictures.add_parser(
        "traces", help="timelines from gpu-sumd --trace, one above another"
    )
    traces.add_argument("files", type=Path, nargs="+", metavar="FILE")
    traces.add_argument("--window", type=float, default=2, metavar="MS", help="the time shown")
    tune = pictures.add_parser("tune", help="the sweep that gpu-sumd --tune prints on stderr")
    tune.add_argument("file", type=Path, metavar="FILE")
    peers = pictures.add_parser("peers", help="the JSON of `run.py groups totals`")
    peers.add_argument("file", type=Path, metavar="FILE")
    for picture in traces, tune, peers:
        picture.add_argument("-o", "--output", type=Path, required=True, help="a .png or .svg file")
    args = parser.parse_args()

    if args.picture == "traces":
        figure = plot_traces(args.files, args.window)
    else:
        figure = (plot_tune if args.picture == "tune" else plot_peers)(args.file)
    figure.savefig(args.output, dpi=110)


if __name__ == "__main__":
    main()
