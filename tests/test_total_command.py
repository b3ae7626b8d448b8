"""gpu-sum total, on the files that gpu-sum add reads."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from harness.programs import BIN, ROOT, run


@pytest.fixture
def total(cpu_worker, tmp_path):
    """Runs an action on a new total, and returns stderr."""

    def act(action, *args, code=0):
        done = run("gpu-sum", "total", "-e", cpu_worker.tcp, action, act.name, *args, cwd=tmp_path)
        assert done.returncode == code, done.stderr
        return done.stderr

    act.name = os.urandom(6).hex()
    act("create")
    yield act
    act("drop")


@pytest.mark.usefixtures("transport")
def test_arrays_however_they_are_saved(total, tmp_path):
    array = np.random.default_rng(1).normal(size=(1100, 1001)).astype(np.float32)
    forms = {"c": array, "fortran": np.asfortranarray(array), "big": array.astype(">f8")}
    for name, form in forms.items():
        np.save(tmp_path / name, form)
        assert total("push", f"{name}.npy", "--as", name, "--weight", "1/2") == ""
    summary = total("pull", "-o", "out.npy", "--mean", "--out-dtype", "f32", "--wait", 3)
    assert summary == "pulled 3 pushes of weight 1.5, from 'c', 'fortran', 'big'\n"
    assert np.array_equal(np.load(tmp_path / "out.npy"), array)


def test_raw_frames_and_a_pipe(total, tmp_path, cpu_worker):
    np.full(3 << 20, 60000, np.uint16).tofile(tmp_path / "frame.raw")
    assert "raw files need --dtype" in total("push", "frame.raw", code=1)
    for _ in range(2):
        total("push", "frame.raw", "--dtype", "u16")
    assert "element 0 does not fit" in total("pull", "-o", "out.raw", code=1)
    assert "name the output .npy or .raw" in total("pull", "--mean", "-o", "o.safetensors", code=1)
    assert sorted(os.listdir(tmp_path)) == ["frame.raw"]
    total("pull", "-o", "out.raw", "--out-dtype", "u32")
    assert set(np.fromfile(tmp_path / "out.raw", np.uint32)) == {120000}
    command = [BIN / "gpu-sum", "total", "-e", cpu_worker.tcp, "pull", total.name, "--mean", "-o-"]
    piped = subprocess.run(command, capture_output=True, check=True).stdout
    assert piped.startswith(b"\x93NUMPY") and piped.endswith((tmp_path / "frame.raw").read_bytes())


def test_models_give_what_add_gives(total, tmp_path, cpu_worker):
    for seed in range(3):
        random = np.random.default_rng(seed)
        model = {
            "b": random.normal(size=7).astype(np.float16),
            "w": random.normal(size=(50, 3)).astype(np.float32),
            "mask": np.array([0, -np.inf], np.float32),
            "ids": np.arange(4),
            "steps": np.array(seed * 10),
            "causal": np.array([True, False]),
        }
        save_file(model, tmp_path / f"{seed}.safetensors", {"format": "pt", "seed": str(seed)})
        total("push", f"{seed}.safetensors", "--weight", seed + 1)
    total("pull", "--mean", "-o", "pulled.safetensors")
    inputs = [f"{seed}.safetensors" for seed in range(3)]
    how = "-e", cpu_worker.tcp, "--mean", "--weights=1,2,3", "-o", "added.safetensors"
    run("gpu-sum", "add", *inputs, *how, cwd=tmp_path, check=True)
    pulled, added = (load_file(tmp_path / f"{name}.safetensors") for name in ("pulled", "added"))
    assert {k: (x.dtype, x.tobytes()) for k, x in pulled.items()} == {
        k: (x.dtype, x.tobytes()) for k, x in added.items()
    }
    assert safe_open(tmp_path / "pulled.safetensors", "np").metadata() == {"format": "pt"}

    save_file(model | {"w": model["w"].T.copy()}, tmp_path / "other.safetensors")
    refusal = total("push", "other.safetensors", code=1)
    assert re.search(r"other.safetensors: .* tensor 'w' has the shape \[3, 50\]", refusal)


def test_a_deadline_names_who_has_pushed(total, tmp_path):
    np.save(tmp_path / "a", np.ones(2))
    total("push", "a.npy", "--as", "north")
    assert "'north' has already pushed" in total("push", "a.npy", "--as", "north", code=1)
    message = total("pull", "-o", "out.npy", "--wait", 2, "--deadline", 0.1, code=1)
    assert "it has 1 of 2 pushes, from 'north'" in message


def test_list_and_info(start_worker, tmp_path):
    endpoints = "-e", ",".join(start_worker().tcp for _ in range(2))
    np.save(tmp_path / "a", np.ones(2))
    for words in ["create", "a"], ["create", "b"], ["push", "b", tmp_path / "a.npy", "--weight=2"]:
        run("gpu-sum", "total", *endpoints, *words, check=True)
    lines = run("gpu-sum", "total", "list", "--json", *endpoints).stdout.splitlines()
    rows = sorted((row["name"], row["pushes"], row["weight"]) for row in map(json.loads, lines))
    assert rows == [("a", 0, 0), ("b", 1, 2)]
    table = run("gpu-sum", "total", "list", *endpoints).stdout
    assert re.search(r"(?m)^ +1 +2 +0 +1 +0.0MiB  b at tcp:", table)
    assert re.search(r"totals +1 of 1024, .* pushes 1,", run("gpu-sum", "info", *endpoints).stdout)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "name an action"),
        ("add x", "the action is create, drop, list, push or pull, not 'add'"),
        ("create", "create needs the name of a total"),
        ("push x", "and then a file"),
        ("push x a b", "a push is one file"),
        ("push x a --mean", "--mean is for pull, not for push"),
        ("push x a --weight 0,5", "--weight takes a finite number"),
        ("pull x", "name the output"),
        ("pull x -o a --wait=-1", "--wait takes a whole number"),
        ("pull x -o a --deadline 5", "--deadline is for the pushes that --wait waits for"),
    ],
)
def test_wrong_usage(cpu_worker, words, cause):
    done = run("gpu-sum", "total", "-e", cpu_worker.tcp, *words.split())
    assert done.returncode == 2 and cause in done.stderr


def test_the_two_level_recipe(start_worker, tmp_path):
    """It is run as docs/totals.md prints it."""
    workers = {name: start_worker().tcp for name in ("EAST", "WEST", "TOP")}
    arrays, weights = np.random.default_rng(1).normal(size=(4, 100)), [10, 30, 5, 70]
    for endpoint in workers.values():
        run("gpu-sum", "total", "create", "round", "-e", endpoint, check=True)
    for index, (array, weight) in enumerate(zip(arrays, weights, strict=True)):
        save_file({"w": array.astype(np.float32)}, tmp_path / "site.safetensors")
        where = "-e", workers["EAST" if index < 2 else "WEST"], "--weight", weight
        run("gpu-sum", "total", "push", "round", tmp_path / "site.safetensors", *where, check=True)
    section = (ROOT / "docs/totals.md").read_text().split("## Past one worker")[1]
    recipe = re.search(r"(?s)```sh\n(.*?)```", section)[1].replace("--wait 500", "--wait 2")
    environment = os.environ | workers | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", recipe], cwd=tmp_path, env=environment, check=True)
    wanted = np.average(arrays.astype(np.float32).astype(np.float64), 0, weights)
    assert np.array_equal(load_file(tmp_path / "mean.safetensors")["w"], wanted.astype(np.float32))


@pytest.mark.parametrize("how", [["--push=3"], ["--push=1", "--batch=5", "--shared"]])
def test_bench_times_pushes_and_leaves_no_total(start_worker, how):
    worker = start_worker()
    sizes = "--size=4KiB", "--dtype=bf16,u16", "--seconds=0.01", "--json"
    done = run("gpu-sum", "bench", "-e", worker.tcp, *how, *sizes)
    assert done.returncode == 0, done.stderr
    assert [json.loads(line)["push"] for line in done.stdout.splitlines()] == [True, True]
    shown = worker.info()["totals"]
    assert shown["pushes"] > 20 and shown["items"] == []
