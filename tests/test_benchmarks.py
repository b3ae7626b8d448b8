"""bench/ runs from end to end. What it measures is of no account here."""

import json
import subprocess
import sys

import pytest

from harness.programs import ROOT, run

PNG = b"\x89PNG"


def script(name, *args):
    command = [sys.executable, ROOT / "bench" / name, *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=280)


def test_a_section_gives_markdown_and_json(tmp_path):
    done = script("run.py", "--quick", "--json", tmp_path / "results.json", "two-cores")
    assert done.returncode == 0, done.stdout + done.stderr
    if "Skipped:" in done.stdout:
        pytest.skip("this host has one core")
    (table,) = json.loads((tmp_path / "results.json").read_text())["two-cores"]
    assert [row[2] for row in table["rows"]] == ["pyzmq + NumPy as it comes", "our own TCP"]
    for _, ours, reference, theirs, ratio, _ in table["rows"]:
        assert ratio["value"] == pytest.approx(ours["value"] / theirs["value"])
        assert f"| {reference} |" in done.stdout


def test_a_trace_is_drawn(tmp_path, start_worker):
    pytest.importorskip("matplotlib")
    trace, picture = tmp_path / "trace.json", tmp_path / "trace.png"
    worker = start_worker("standin", args=["--trace", trace])
    args = ["--endpoint", worker.tcp, "--size", "4MiB", "--seconds", 0.001]
    assert run("gpu-sum", "bench", *args).returncode == 0
    worker.stop()
    done = script("plot.py", "traces", trace, trace, "-o", picture)
    assert done.returncode == 0, done.stderr
    assert picture.read_bytes().startswith(PNG)
