"""Runs the commands in docs/recipes.md, and holds docs/command.md to --help."""

import os
import re
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness.adding import add_fixture, assert_equal, load_folder, save_folder
from harness.judge import expected, operands
from harness.programs import BIN, ROOT, run

FIXED = {"ids": np.arange(9), "mask": np.float32([0, -np.inf])}

add = add_fixture()


@pytest.fixture
def run_recipe(add, monkeypatch):
    """Runs the shell commands under a heading, in the test's own working folder."""
    monkeypatch.chdir(add.folder)
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}

    def section(heading):
        text = (ROOT / "docs/recipes.md").read_text().split(f"\n## {heading}\n")[1]
        scripts = re.findall(r"```sh\n(.*?)```", text.split("\n## ")[0], re.DOTALL)
        subprocess.run([*add.launcher(), "sh", "-ec", "".join(scripts)], env=env, check=True)

    return section


def save_models(*names):
    arrays = operands("bf16", 5000, len(names))
    for name, array in zip(names, arrays, strict=True):
        save_file({"weight": array} | FIXED, f"{name}.safetensors")
    return arrays


def load(name, tensor="weight"):
    return load_file(f"{name}.safetensors")[tensor]


def assert_fixed(*names):
    for name in names:
        for tensor, array in FIXED.items():
            assert_equal(load(name, tensor), array)


def test_merge_related_models(run_recipe, add):
    arrays = operands("bf16", 5000, 3)
    for shards, (name, array) in enumerate(zip(["base", "tuned", "other"], arrays, strict=True)):
        save_folder(add.folder / name, {"weight": array} | FIXED, shards)
    base, tuned, other = arrays
    save_folder(add.folder / "bert-base-NER", {"n.weight": tuned, "n.bias": tuned, "ner": other}, 1)
    save_folder(add.folder / "bert-base-cased", {"n.gamma": base, "n.beta": other, "lm": base}, 0)
    run_recipe("Merge related models")
    merged, softened = (load_folder(add.folder / name) for name in ("merged", "softened"))
    assert_equal(merged["weight"], expected([other, tuned, base], [1, 0.5, -0.5]))
    assert_equal(softened["n.bias"], expected([tuned, other], [0.8, 0.2]))
    assert_equal(softened["ner"], other)


def test_a_delta_gives_back_every_tuned_weight(run_recipe):
    base, tuned = save_models("base", "tuned")
    assert (base + (tuned - base) != tuned).any()  # as a delta in bf16 would
    run_recipe("Make and apply a delta")
    assert_equal(load("restored"), tuned)
    assert_fixed("delta", "restored")


def test_keep_a_moving_average(run_recipe):
    steps = save_models("step-0", "step-1")
    run_recipe("Keep a moving average")
    ema = expected(steps, [0.999, 0.001], out_type="f32")
    assert_equal(load("ema"), ema)
    assert_equal(load("release"), expected([ema], out_type="bf16"))


def test_average_checkpoints(run_recipe):
    steps = save_models(*(f"step-{step}" for step in range(5)))
    sites = save_models("site-a", "site-b", "site-c")
    run_recipe("Average checkpoints")
    assert_equal(load("average"), expected(steps, mean=True))
    assert_equal(load("global"), expected(sites, [1200, 300, 4500], mean=True, out_type="f32"))
    assert_fixed("average", "global")


def test_stack_frames(run_recipe):
    frames = np.random.default_rng(0).integers(0, 1 << 16, (30, 48, 64), "u2")
    for number, frame in enumerate(frames):
        np.save(f"frame-{number}.npy", frame)
        frame.tofile(f"frame-{number}.raw")
    np.save("run-1.npy", frames[:20])
    np.save("run-2.npy", frames[20:])
    run_recipe("Stack detector frames")
    assert_equal(np.load("stack.npy"), frames.sum(0, "u4"))
    assert_equal(np.load("mean.npy"), frames.mean(0).astype("f4"))
    assert_equal(np.fromfile("stack.raw", "u4"), frames.sum(0, "u4").ravel())


def test_subtract_a_dark_frame(run_recipe):
    darks, lights = np.random.default_rng(0).integers(90, 110, (2, 500, 6, 8), "u2")
    np.save("darks.npy", darks[:30])
    np.save("lights.npy", lights)
    run_recipe("Subtract a dark frame")
    assert_equal(np.load("signal.npy"), (lights.sum(0) - 500 * darks[:30].mean(0)).astype("f4"))


def test_keep_invalid_pixels_marked(run_recipe):
    frames = np.random.default_rng(0).choice(np.uint16([0, 3, 900, 65535]), (300, 6, 8))
    np.save("frames.npy", frames)
    np.save("marks.npy", marks := frames == 65535)
    run_recipe("Keep invalid pixels marked")
    assert_equal(np.load("missing.npy"), marks.sum(0))
    assert_equal(np.load("counts.npy"), frames.sum(0, "i8", where=~marks))


def test_the_manual_has_every_command_and_option():
    manual = (ROOT / "docs/command.md").read_text()
    commands = re.findall(r"^  ([a-z]+) ", run("gpu-sum", "--help").stdout, re.MULTILINE)
    assert sorted(commands) == sorted(re.findall(r"^## gpu-sum (\w+)", manual, re.MULTILINE))
    helps = "".join(run("gpu-sum", command, "--help").stdout for command in commands)
    assert set(re.findall(r"--[a-z-]{2,}", helps)) == set(re.findall(r"--[a-z][a-z-]+", manual))
