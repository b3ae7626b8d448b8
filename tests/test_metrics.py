"""/metrics, /healthz and /readyz on a real worker, and the alert rules."""

import http.client
import json
import re
import shutil
import signal
import socket
import subprocess

import numpy as np
import pytest

from harness.programs import ROOT, run, wait_for
from harness.wire import Wire, request
from harness.worker import free_port

ALERTS = ROOT / "deploy/alerts.yml"
ONES = np.ones(100_000, np.float32)

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is missing")


class Pages:
    """The metrics server of a worker."""

    def __init__(self, start_worker, *args, **settings):
        self.port = free_port()
        self.worker = start_worker(*args, metrics={"listen": f"127.0.0.1:{self.port}"}, **settings)

    def get(self, path, method="GET"):
        """The status and the body, or (None, "") once the server has gone."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except ConnectionError:
            return None, ""
        finally:
            connection.close()

    def status(self, path, method="GET"):
        return self.get(path, method)[0]

    def samples(self):
        lines = re.findall(r"^(gpusum\S+) (\S+)$", self.get("/metrics")[1], re.M)
        return {series: float(value) for series, value in lines}

    def names(self):
        return set(re.findall(r"^# TYPE (\w+)", self.get("/metrics")[1], re.M))


@pytest.fixture
def pages(start_worker):
    return Pages(start_worker, "standin")


def promtool(*args, **options):
    result = subprocess.run(["promtool", *args], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_metrics_follow_the_work(pages):
    with Wire(pages.worker.tcp) as wire:
        for _ in range(3):
            assert wire.ask(request([ONES, ONES])).status == "ok"
        assert wire.ask(request([ONES, ONES], count=1)).status == "invalid"
        wait_for(lambda: pages.samples()["gpusum_connections"] == 1, "the connection to count")
    wait_for(lambda: pages.samples()["gpusum_memory_bytes"] == 0, "the memory to return")
    samples = pages.samples()
    assert samples['gpusum_requests_total{status="ok"}'] == 3
    assert samples['gpusum_requests_total{status="invalid"}'] == 1
    assert samples['gpusum_device_bytes_total{device="cuda:0"}'] == 9 * ONES.nbytes
    assert samples['gpusum_device_bytes_total{device="cpu"}'] == 0
    assert samples['gpusum_queue_seconds_bucket{le="+Inf"}'] == 3
    assert samples['gpusum_staging_seconds_count{device="cuda:0"}'] >= 3
    assert samples['gpusum_device_seconds_sum{device="cuda:0"}'] > 0
    assert samples['gpusum_slots{device="cuda:0"}'] == 2
    assert samples["gpusum_memory_limit_bytes"] == 2**30
    assert samples["gpusum_ready"] == 1


def test_pages_and_bad_requests(pages):
    assert pages.status("/nothing") == 404
    assert pages.status("/metrics", "POST") == 405
    with socket.create_connection(("127.0.0.1", pages.port)) as plain:
        plain.sendall(b"\xff not http\r\n\r\n")
    assert pages.status("/healthz") == pages.status("/readyz", "HEAD") == 200


def test_a_draining_worker_is_alive_but_not_ready(start_worker):
    limits = {"drain": "1h", "device": "1h"}
    pages = Pages(start_worker, "standin", env={"STANDIN_HANG_AFTER": "1"}, limits=limits)
    with Wire(pages.worker.tcp) as wire:
        wire.send(request([ONES, ONES]))
        wait_for(lambda: pages.samples()['gpusum_busy_slots{device="cuda:0"}'], "a busy slot")
        pages.worker.signal(signal.SIGTERM)
        try:
            wait_for(lambda: pages.status("/readyz") == 503, "/readyz to fail")
            assert pages.status("/healthz") == 200
        finally:
            pages.worker.kill()


def test_a_worker_whose_gpu_failed_is_not_ready(start_worker):
    pages = Pages(start_worker, "standin", env={"STANDIN_FAIL_AFTER": "1"})
    assert pages.status("/readyz") == 200
    with Wire(pages.worker.tcp) as wire:
        assert wire.ask(request([ONES, ONES])).status == "device"
        assert pages.status("/readyz") in (503, None)
    assert pages.worker.process.wait(60) == 1


def test_a_taken_port_stops_the_start(pages, tmp_path):
    config = tmp_path / "second.conf"
    config.write_text(f'devices = "cpu"; metrics = {{ listen = "127.0.0.1:{pages.port}"; }};')
    result = run("gpu-sumd", "--config", config, "--listen", f"tcp://127.0.0.1:{free_port()}")
    assert result.returncode == 1
    assert f"127.0.0.1:{pages.port}: Address already in use" in result.stderr


def test_docs_and_alerts_name_real_metrics(pages):
    docs = (ROOT / "docs/operations.md").read_text()
    assert set(re.findall(r"`(gpusum_\w+)", docs.split("## Metrics")[1])) == pages.names()
    watched = set(re.findall(r"gpusum_\w+", ALERTS.read_text()))
    assert watched <= {series.split("{")[0] for series in pages.samples()}


@needs_promtool
def test_promtool_accepts_the_metrics_and_rules(pages):
    promtool("check", "metrics", input=pages.get("/metrics")[1])
    promtool("check", "rules", ALERTS)


@needs_promtool
@pytest.mark.parametrize(
    ("alert", "series"),
    [
        (None, {'requests_total{status="ok"}': "0+100x30", "ready": "1x30"}),
        ("GpuSumDown", {"ready": "0x30"}),
        ("GpuSumRestarting", {'requests_total{status="ok"}': "5 0 5 0 5 0 0x25"}),
        (
            "GpuSumOverloaded",
            {'requests_total{status="ok"}': "0+80x30", 'requests_total{status="busy"}': "0+20x30"},
        ),
        ("GpuSumDroppingClients", {'dropped_connections_total{reason="key"}': "0+1x30"}),
        ("GpuSumConnectionsNearLimit", {"connections": "95x30", "connections_limit": "100x30"}),
    ],
)
def test_alerts_fire(tmp_path, alert, series):
    test = {
        "interval": "1m",
        "input_series": [{"series": f"gpusum_{name}", "values": v} for name, v in series.items()],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": "25m",
                "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] * bool(alert),
            }
        ],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")
