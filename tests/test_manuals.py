"""The man pages are held to the programs and the header."""

import re

import pytest

from harness.programs import ROOT, run


def manual(name):
    return (ROOT / "deploy/man" / name).read_text().replace("\\-", "-")


def options(text):
    return set(re.findall(r"--[a-z][a-z-]+", text)) - {"--help", "--usage", "--version"}


@pytest.mark.parametrize(
    ("page", "commands"),
    [
        ("gpu-sumd.8", [["gpu-sumd"]]),
        ("gpu-sum.1", [["gpu-sum", name] for name in ["add", "total", "info", "bench", "keygen"]]),
    ],
)
def test_a_page_has_its_programs_options(page, commands):
    usage = "".join(run(*command, "--usage", check=True).stdout for command in commands)
    assert options(manual(page)) == options(usage)


def test_the_library_page_has_every_function():
    header = (ROOT / "client/include/gpusum.h").read_text()
    functions = re.findall(r"^GPUSUM_API .*?(gpusum_\w+)\(", header, re.M)
    assert functions
    assert [name for name in functions if name not in manual("gpusum.3")] == []
