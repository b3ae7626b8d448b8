"""cmake/Cuda.cmake, with a script in the place of nvcc."""

import os
import re
import shutil
import subprocess

import pytest

from harness.programs import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="this host has no cmake")

# The two commands that would need a real toolkit do nothing.
PROJECT = f"""
cmake_minimum_required(VERSION 4.4)
project(detection NONE)
macro(enable_language)
endmacro()
macro(find_package)
endmacro()
set(GPUSUM_CUDA ON)
set(CMAKE_SYSTEM_PROCESSOR ${{PROCESSOR}})
include({ROOT}/cmake/Cuda.cmake)
message(STATUS "have ${{GPUSUM_HAVE_CUDA}}, oldest ${{GPUSUM_OLDEST_GPU}}.")
"""

# What `nvcc --list-gpu-code` prints for each release.
TARGETS = {
    "12.8": "50 52 53 60 61 62 70 72 75 80 86 87 89 90 100 101 120",
    "13.0": "75 80 86 87 88 89 90 100 110 103 120 121",
}


@pytest.fixture
def configure(tmp_path):
    """Runs CMake, always in one build folder, with that release on the PATH. Returns its output."""
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)

    def run_cmake(release, *options, compiles=True, processor="x86_64"):
        nvcc = tmp_path / release / "nvcc"
        nvcc.parent.mkdir()
        nvcc.write_text(f"""#!/bin/sh
            case " $* " in
            *" --version "*) echo "Cuda compilation tools, release {release}, V{release}.1" ;;
            *" --list-gpu-code "*) printf 'sm_%s\\n' {TARGETS[release]} ;;
            *" -E "*) ;;
            *) echo "error: sinpi" >&2; exit {0 if compiles else 2} ;;
            esac""")
        nvcc.chmod(0o755)
        command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DPROCESSOR={processor}"]
        env = {"PATH": f"{nvcc.parent}:{os.environ['PATH']}"}
        done = subprocess.run([*command, *options], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return " ".join((done.stdout + done.stderr).split())

    return run_cmake


def test_an_nvcc_that_only_preprocesses_is_left_out_until_a_better_one_comes(configure):
    output = configure("12.8", compiles=False)
    assert "have OFF" in output
    assert "CPU only: CUDA 12.8 does not work with the C++ compiler or C library" in output
    with open(re.search(r"\S+nvcc_probe\.log", output)[0]) as log:
        assert "sinpi" in log.read()
    assert "have ON" in configure("13.0")


@pytest.mark.parametrize(
    ("release", "processor", "targets"),
    [
        ("12.8", "x86_64", [60, 70, 75, 80, 86, 90, 100, 120]),
        ("13.0", "x86_64", [75, 80, 86, 90, 100, 120]),
        ("12.8", "aarch64", [60, 70, 72, 75, 80, 86, 87, 90, 100, 101, 120]),
        ("13.0", "aarch64", [75, 80, 86, 87, 90, 100, 110, 120]),
    ],
)
def test_default_targets(configure, release, processor, targets):
    output = configure(release, processor=processor)
    assert f"for: {''.join(f'{target}-real;' for target in targets)}120-virtual " in output
    assert f"oldest {targets[0]}." in output


@pytest.mark.parametrize(("chosen", "oldest"), [("100;90a-real", 90), ("native", 0)])
def test_the_oldest_of_chosen_targets(configure, chosen, oldest):
    assert f"oldest {oldest}." in configure("13.0", f"-DCMAKE_CUDA_ARCHITECTURES={chosen}")
