"""What a process uses, from /proc."""

import os
import re
from pathlib import Path


def resident(pid, field="VmRSS"):
    """In bytes. VmHWM is the most so far, and RssAnon leaves out shared blocks."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mapped_blocks(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("/memfd:")
