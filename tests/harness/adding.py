"""Running `gpu-sum add` on files in a test's folder."""

import functools
import json
import random
import struct
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness.judge import TYPES, assert_same
from harness.programs import BIN
from harness.sanitizer import assert_no_report

SAFETENSORS_TYPES = {dtype: name.upper() for name, dtype in TYPES.items()} | {
    np.dtype(bool): "BOOL",
    np.dtype("c8"): "C64",
}

# A child's peak memory counts what its parent held when it started, so the parent must be small.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss * 1024)
sys.exit(status != 0)
"""

INDEX = "model.safetensors.index.json"
NO_WORKER = "no worker at tcp://127.0.0.1:5757; summing in this process"


@functools.cache
def without_network():
    """Words that run a command in a new network namespace, where nothing listens on any port."""
    for flags in "--net", "-rn":  # the second needs no privilege, but hides other users
        if subprocess.run(["unshare", flags, "true"], capture_output=True).returncode == 0:
            return "unshare", flags
    pytest.skip("this user cannot make a network namespace, to have the default port to itself")


def add_fixture():
    """Makes a fixture that gives an Adder with a worker, and then one that finds none."""

    @pytest.fixture(params=["worker", "in_process"])
    def add(request, tmp_path):
        if request.param == "worker":
            return Adder(tmp_path, request.getfixturevalue("cpu_worker").tcp)
        return Adder(tmp_path, None)

    return add


class Adder:
    """The command, in `folder` and with `endpoint`. With None it names no endpoint, and has no
    network, so it sums in its own process. Keywords go to subprocess."""

    def __init__(self, folder, endpoint):
        self.folder, self.endpoint = folder, endpoint

    def launcher(self):
        """Words that run any command with this choice of endpoint."""
        if self.endpoint:
            return ["env", f"GPUSUM_ENDPOINT={self.endpoint}"]
        return ["env", "--unset=GPUSUM_ENDPOINT", *without_network()]

    def command(self, *args):
        return [*self.launcher(), BIN / "gpu-sum", "add", *map(str, args)]

    def run(self, *args, code=0, **options):
        """Checks the exit code, and returns stderr, less the line that says there is no worker."""
        options |= {"capture_output": True, "text": True, "errors": "replace", "timeout": 120}
        done = subprocess.run(self.command(*args), cwd=self.folder, **options)
        assert_no_report(done.stderr)
        assert (done.returncode, done.stdout) == (code, ""), done.stderr
        assert code or done.stderr.startswith(NO_WORKER) == (not self.endpoint), done.stderr
        return done.stderr.removeprefix(f"{NO_WORKER}\n")

    def start(self, *args, **options):
        return subprocess.Popen(self.command(*args), cwd=self.folder, **options)

    def refuse(self, *args, code=1, **options):
        """Checks that the command fails and adds no file, and returns its message."""
        before = self.listing()
        message = self.run(*args, code=code, **options)
        assert self.listing() == before
        return message

    def peak_memory(self, *args, **options):
        command = [sys.executable, "-Sc", MEASURE, *self.command(*args)]
        return int(subprocess.check_output(command, cwd=self.folder, **options))

    def listing(self):
        return sorted(path.name for path in self.folder.iterdir())

    def save(self, *arrays):
        """Saves 0.npy, 1.npy ... and returns the names."""
        names = [f"{index}.npy" for index in range(len(arrays))]
        for name, array in zip(names, arrays, strict=True):
            np.save(self.folder / name, array)
        return names

    def save_models(self, *models):
        """Saves 0.safetensors ..., each with its tensors in an order of its own, and unaligned."""
        names = [f"{number}.safetensors" for number in range(len(models))]
        for number, model in enumerate(models):
            header, data = {}, bytearray()
            for name in random.Random(number).sample(list(model), len(model)):
                array, start = model[name], len(data)
                data += array.tobytes()
                header[name] = entry(start, len(data), SAFETENSORS_TYPES[array.dtype], array.shape)
            (self.folder / names[number]).write_bytes(safetensors_bytes(header, data))
        return names

    def load(self, name="out.npy"):
        return np.load(self.folder / name)

    def sum(self, arrays, *args):
        assert self.run(*self.save(*arrays), "-o", "out.npy", *args).count("\r") == 0
        return self.load()


def assert_equal(result, reference):
    """assert_same for any shape and order, and for complex numbers."""
    reference = np.asarray(reference)
    assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
    assert_same(*(array.ravel().view(array.real.dtype) for array in (result, reference)))


def save_folder(folder, model, shards):
    """Saves a model as transformers does. With 0 shards it is one file, and has no index."""
    folder.mkdir()
    if not shards:
        save_file(model, folder / "model.safetensors", {"format": "pt"})
        return
    files = [f"model-{number + 1:05}-of-{shards:05}.safetensors" for number in range(shards)]
    where = {name: files[number % shards] for number, name in enumerate(model)}
    for file in files:
        part = {name: array for name, array in model.items() if where[name] == file}
        save_file(part, folder / file, {"format": "pt"})
    size = sum(array.nbytes for array in model.values())
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": size}, "weight_map": where}))


def load_folder(folder):
    """The tensors of a model in shards, whose index must be right."""
    index = json.loads((folder / INDEX).read_text())
    shards = {file: load_file(folder / file) for file in set(index["weight_map"].values())}
    assert index["weight_map"] == {name: file for file in shards for name in shards[file]}
    model = {name: shards[file][name] for name, file in index["weight_map"].items()}
    assert index["metadata"]["total_size"] == sum(array.nbytes for array in model.values())
    return model


def entry(start, end, dtype="U8", shape=None):
    """A tensor in a .safetensors header."""
    shape = [end - start] if shape is None else shape
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def safetensors_bytes(header, data=b""):
    """A file with exactly this header, which is JSON text or what to make it from."""
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data
