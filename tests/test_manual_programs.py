"""The whole Python programs in the docs run as printed, and print what their comments say."""

import re

import pytest

from harness.package import start_python
from harness.programs import ROOT


def first_program(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[1]


@pytest.mark.parametrize(
    ("page", "processes"),
    [("README.md", 1), ("docs/python.md", 1), ("docs/groups.md", 3), ("docs/protocol.md", 1)],
)
def test_a_program_prints_what_its_comments_say(start_worker, monkeypatch, page, processes):
    endpoint = start_worker().tcp
    monkeypatch.setenv("GPUSUM_ENDPOINT", endpoint)
    program = first_program(page).replace("tcp://127.0.0.1:5757", endpoint)
    promised = re.findall(r"print\(.*#.*?(\[.*\])", program)
    assert promised
    for process in [start_python(program, rank) for rank in range(processes)]:
        output, errors = process.communicate(timeout=120)
        assert (process.returncode, output.splitlines()) == (0, promised), errors
