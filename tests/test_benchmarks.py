"""bench/ judges figures rightly, and runs from end to end. What it measures is of no account."""

import importlib
import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from harness.programs import ROOT, run
from harness.worker import Worker

PNG = b"\x89PNG"


def script(name, *args):
    command = [sys.executable, ROOT / "bench" / name, *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=280)


@pytest.fixture
def load(monkeypatch):
    """Imports a module of bench/."""
    monkeypatch.syspath_prepend(ROOT / "bench")
    return importlib.import_module


@pytest.mark.parametrize(
    ("unit", "ours", "theirs", "line"),
    [
        ("GB/s", 30, 10, "| 30 GB/s | theirs | 10 GB/s | 3x | at least 2x: met |"),
        ("GB/s", 15, 10, "| 15 GB/s | theirs | 10 GB/s | 1.5x | at least 2x: **missed** |"),
        ("µs", 10, 20, "| 10 µs | theirs | 20 µs | 2x | at least 2x: met |"),
        ("µs", 40, 10, "| 40 µs | theirs | 10 µs | 0.25x | at least 2x: **missed** |"),
    ],
)
def test_a_target_is_met_by_a_higher_rate_or_a_shorter_time(load, unit, ours, theirs, line):
    report = load("report")
    targets = report.Targets("Title")
    targets.at_least("work", report.Figure(ours, unit), "theirs", report.Figure(theirs, unit), 2)
    assert str(targets).endswith(f"| work {line}\n")


@pytest.mark.parametrize(("time", "flag"), [(100, ""), (180, ""), (200, "a step"), (70, "a fall")])
def test_a_sweep_flags_time_that_outgrows_the_size_or_falls(load, time, flag):
    smaller = SimpleNamespace(size=32, p50=SimpleNamespace(value=100))
    larger = SimpleNamespace(size=48, p50=SimpleNamespace(value=time))
    assert load("sweep").Step(smaller, larger).flag == flag


def test_a_row_that_took_another_transport_is_refused(load, start_worker):
    programs, worker = load("programs"), start_worker()
    command = programs.bench_command([4096], 0.001, endpoint=worker.tcp)
    line = programs.run(*command, env=programs.TCP.environment()).stdout
    assert programs.Row.parse(line, programs.TCP).size == 4096
    with pytest.raises(RuntimeError, match="the transport was socket, not shared_memory"):
        programs.Row.parse(line, programs.LOCAL)


def test_a_worker_that_has_the_default_port_is_not_used(load, start_worker, monkeypatch):
    programs, worker = load("programs"), start_worker()
    monkeypatch.setattr(programs, "DEFAULT_PORT", worker.port)
    with pytest.raises(RuntimeError, match="has the default port"), programs.default_port_closed():
        pass
    worker.stop()
    with programs.default_port_closed():
        assert "in use" in Worker(listen=[worker.tcp]).refusal()


def test_a_section_gives_markdown_and_json(tmp_path):
    done = script("run.py", "--quick", "--json", tmp_path / "results.json", "two-cores")
    assert done.returncode == 0, done.stdout + done.stderr
    if "fewer than 2 cores" in done.stdout:
        pytest.skip("this host has one core")
    found = json.loads((tmp_path / "results.json").read_text())["two-cores"]
    local, others = (table["rows"] for table in found if isinstance(table, dict))
    assert [row[0] for row in local] == [
        "4 KiB pair",
        "1 MiB pair",
        "8 MiB pair",
        "64 clients, a 4 KiB pair each",
    ]
    large, (peer, blocks) = local[2], others
    assert large[3] == peer[1] == blocks[3] != large[1], "one TCP figure is in all three rows"
    for work, ours, reference, theirs, *_ in local + others:
        cells = rf"\| {work} \| (\S+) \S+ \| {re.escape(reference)} \| (\S+) "
        shown = [float(text.replace(",", "")) for text in re.search(cells, done.stdout).groups()]
        assert shown == pytest.approx([ours["value"], theirs["value"]], rel=0.01)


@pytest.mark.parametrize("size", ["4KiB", "4MiB"])  # a small pair needs no copy to the GPU
def test_a_trace_is_drawn(tmp_path, start_worker, size):
    pytest.importorskip("matplotlib")
    trace, picture = tmp_path / "trace.json", tmp_path / "trace.png"
    worker = start_worker("standin", args=["--trace", trace])
    args = ["--endpoint", worker.tcp, "--size", size, "--seconds", 0.001]
    assert run("gpu-sum", "bench", *args).returncode == 0
    worker.stop()
    done = script("plot.py", "traces", trace, trace, "-o", picture)
    assert done.returncode == 0, done.stderr
    assert picture.read_bytes().startswith(PNG)


def test_the_peers_are_drawn_from_a_run(tmp_path):
    pytest.importorskip("matplotlib")
    time = {"value": 2000, "unit": "µs"}
    tables = [
        {"columns": ["Work", "gloo"], "rows": [["1 MiB", time]]},
        {"rows": [["1 MiB, socket", time], ["Cores", {"value": 1, "unit": ""}]]},
    ]
    (tmp_path / "run.json").write_text(json.dumps({"groups": tables, "totals": tables}))
    done = script("plot.py", "peers", tmp_path / "run.json", "-o", tmp_path / "peers.png")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "peers.png").read_bytes().startswith(PNG)
