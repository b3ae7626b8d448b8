"""`gpu-sum add` refuses an output that a shell pattern took in by mistake, and no other."""

import os

import numpy as np
import pytest

from harness.adding import Adder


@pytest.fixture
def add(tmp_path, cpu_worker):
    return Adder(tmp_path, cpu_worker.tcp)


def lay_out(add, command):
    """Writes a byte 1 to each file that the command names, in order of age. Returns its words."""
    words = command.split()
    for age, word in enumerate(words):
        if not word.startswith("-"):
            (path := add.folder / word).parent.mkdir(exist_ok=True)
            path.write_bytes(b"\1")
            os.utime(path, (age, age))
    return ["--dtype=u8", *words]


@pytest.mark.parametrize(
    "command",
    [
        "-o frame-1.raw frame-2.raw frame-3.raw",
        "--output f09 f10 f11 --mean",
        "-o f10 f8 f9",
        "-o f9 f10 f11",
        "-o 0 1 2",
        "-o run1/m run2/m run3/m",
        "dark -o f1 f2",
        "-o f1 f2 f3 dark",
        "f1 f2 f3 -o f1 f2 f3",
        "-o site-a.raw site-b.raw site-c.raw",
        "-o siteA siteB siteC",
        "-o site-ann site-bill site-bob",
        "-o ann/model bob/model joe/model",
        "-o [x]-a [x]-b [x]-c",
        "-o dark.raw flat.raw light.raw",
    ],
)
def test_the_first_file_of_a_pattern_is_not_overwritten(add, command):
    words = lay_out(add, command)
    at = next(i for i, word in enumerate(words) if word in ("-o", "--output"))
    out = words[at + 1]
    assert f"write --output={out}\n" in add.refuse(*words, code=2)
    assert (add.folder / out).read_bytes() == b"\1"
    add.run(*words[:at], f"--output={out}", *words[at + 2 :], "--overflow=wrap")


@pytest.mark.parametrize(
    ("command", "total"),
    [
        ("f2 f3 -o f1", 2),
        ("-o f1 --verify f2 f3", 2),
        ("-o f3 f1 f2", 2),
        ("-o f1 f1 f2", 2),
        ("-o f1 f2 f1", 2),
        ("f1 f2 f3 -o f3", 3),
        ("-o average.raw frame-1.raw frame-2.raw", 2),
        ("-o frame-avg frame1 frame2", 2),
        ("-o out.raw x.raw y.raw", 2),
        ("-o all.raw site-ann.raw site-bob.raw", 2),
        ("-o both.raw light.raw dark.raw", 2),
        ("-o merged/m run1/m run2/m", 2),
        ("f1 f2 total -o total", 3),
        ("frame-sum frame-1 frame-2 -o frame-sum", 3),
    ],
)
def test_an_output_that_was_typed_is_replaced(add, command, total):
    words = lay_out(add, command)
    add.run(*words)
    assert (add.folder / words[words.index("-o") + 1]).read_bytes() == bytes([total])


def test_an_earlier_result_is_replaced(add):
    words = lay_out(add, "-o both.raw dark.raw light.raw")
    (add.folder / "both.raw").unlink()
    for _ in range(2):
        add.run(*words)
        assert (add.folder / "both.raw").read_bytes() == b"\2"


def test_names_that_are_not_all_of_a_pattern_were_typed(add):
    (add.folder / "flat.raw").touch()
    add.run(*lay_out(add, "-o both.raw dark.raw light.raw"))
    assert (add.folder / "both.raw").read_bytes() == b"\2"


def test_a_second_run_does_not_add_its_own_result(add):
    words = lay_out(add, "frame-1.raw frame-2.raw frame-sum.raw -o frame-sum.raw")
    assert "the output frame-sum.raw is an input too" in add.refuse(*words, code=2)


def test_a_pattern_of_two_files_after_o_is_not_taken_for_one_input(here):
    for name in "dark", "light":
        np.save(here.folder / name, np.arange(3))
    assert "dark.npy would be overwritten" in here.refuse("-o", "dark.npy", "light.npy", code=2)
    here.run("--output=dark.npy", "light.npy", "--weights=2")
    assert here.load("dark.npy").tolist() == [0, 2, 4]
