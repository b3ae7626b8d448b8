"""The example of federated averaging, through a real Flower server and its sites."""

import contextlib
import functools
import os
import runpy
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import harness.package  # noqa: F401 (the example imports gpusum)
from harness.judge import MIB
from harness.programs import ROOT, wait_for
from harness.relay import Relay
from harness.usage import resident
from harness.worker import free_port

EXAMPLE = ROOT / "client/examples/federate_flower.py"
WIDTH, MODEL_BYTES = 2048, 16 * MIB


@functools.cache
def example():
    return runpy.run_path(str(EXAMPLE))


def flowers_own_average(sites, rounds):
    flwr, model = example()["flwr"], example()["first_model"](WIDTH)
    for number in range(rounds):
        results = []
        for site in sites:
            update, examples = example()["train"](model, site)
            parameters = flwr.common.ndarrays_to_parameters(list(update.values()))
            results.append((None, flwr.common.FitRes(None, parameters, examples, {})))
        mean, _ = flwr.server.strategy.FedAvg().aggregate_fit(number, results, [])
        model = dict(zip(model, flwr.common.parameters_to_ndarrays(mean), strict=True))
    return model


class Federation(contextlib.ExitStack):
    """A server for two rounds, and a site on each of `endpoints`."""

    def __init__(self, folder, worker, endpoints):
        super().__init__()
        self.port, self.output, self.folder = free_port(), folder / "model.npz", folder
        self.server = self.start(worker.ipc, "server", len(endpoints), self.output)
        wait_for(self.is_listening, "Flower's server", 120)
        self.sites = [self.start(to, "site", number) for number, to in enumerate(endpoints)]

    def start(self, endpoint, role, *args):
        command = [sys.executable, EXAMPLE, role, f"127.0.0.1:{self.port}", *map(str, args)]
        command += [f"--width={WIDTH}", "--rounds=2"]
        settings = {"GPUSUM_ENDPOINT": endpoint, "FLWR_HOME": str(self.folder)}
        environment = os.environ | settings | {"OPENBLAS_NUM_THREADS": "1"}
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def finish(self):
        """What the server printed, and the most memory that it held."""
        peak = 0
        while self.server.poll() is None:
            with contextlib.suppress(IndexError):  # it has just exited
                peak = resident(self.server.pid, "VmHWM")
            time.sleep(0.01)
        assert self.server.returncode == 0
        return self.server.stdout.read(), peak


@pytest.mark.long
def test_the_mean_is_fedavgs_although_a_site_is_killed_in_mid_upload(tmp_path, start_worker, keep):
    worker = start_worker()
    slow = keep(Relay([worker], bits_a_second=50e6))
    federation = keep(Federation(tmp_path, worker, [worker.tcp, slow.tcp, worker.ipc, worker.tcp]))
    wait_for(lambda: slow.carried["up"] > MODEL_BYTES / 8, "the slow site's upload", 120)
    federation.sites[1].kill()
    assert slow.carried["up"] < MODEL_BYTES

    printed, _ = federation.finish()
    assert printed == "round 1: site-0 site-2 site-3\nround 2: site-0 site-2 site-3\n"
    result = np.load(federation.output)
    for name, theirs in flowers_own_average([0, 2, 3], rounds=2).items():
        assert np.abs(result[name] - theirs).max() < 1e-5 * np.abs(theirs).max()


@pytest.mark.long
def test_the_servers_memory_does_not_grow_with_the_sites(tmp_path, start_worker):
    worker = start_worker()

    def peak(sites):
        with Federation(tmp_path, worker, [worker.ipc] * sites) as federation:
            printed, most = federation.finish()
        assert printed.count("site-") == 2 * sites
        return most

    assert peak(8) - peak(2) < MODEL_BYTES
