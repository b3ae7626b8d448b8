"""Runs one contender of files.py in a fresh process, and prints its times and memory as JSON.

Usage: file_contenders.py CONTENDER RUNS OUT ARGUMENT...

Imports are left to each contender, because a child's peak memory counts its parent's.
"""

import json
import os
import re
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Takes the arguments and the output's path.
Contender = Callable[[list[str], str], None]


def command() -> Contender:
    def add(words: list[str], out: str) -> None:
        if os.waitpid(os.posix_spawn(words[0], [*words, "-o", out], os.environ), 0)[1]:
            sys.exit(1)

    return add


def numpy_script() -> Contender:
    import numpy as np

    def add(paths: list[str], out: str) -> None:
        total = np.load(paths[0])
        total += np.load(paths[1])  # in place, which spares a third array
        np.save(out, total)

    return add


def numpy_stack() -> Contender:
    import numpy as np

    def stack(paths: list[str], out: str) -> None:
        frames = np.load(paths[0], mmap_mode="r")
        np.save(out, frames.sum(0, np.uint32 if frames.dtype == np.uint16 else frames.dtype))

    return stack


def torch_script() -> Contender:
    import torch
    from safetensors import safe_open
    from safetensors.torch import save_file

    def mean(paths: list[str], out: str) -> None:
        """A tensor at a time from mapped files, in place in f32, on all of PyTorch's threads."""
        files: list[Any] = [safe_open(path, "pt") for path in paths]
        first, *rest = files
        result = {}
        for name in first.offset_keys():
            tensor = first.get_tensor(name)
            total = tensor.to(torch.float32, copy=True)
            for file in rest:
                total += file.get_tensor(name)
            result[name] = total.div_(len(paths)).to(tensor.dtype)
        save_file(result, out, first.metadata())

    return mean


def own_memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    name, runs, out, *arguments = sys.argv[1:]
    scripts = {"NumPy": numpy_script, "NumPy on a memory map": numpy_stack, "PyTorch": torch_script}
    contender = (scripts | {"command": command})[name]()
    imported, seconds = own_memory("VmRSS"), []
    for _ in range(int(runs)):
        Path(out).unlink(missing_ok=True)
        start = time.perf_counter()
        contender(arguments, out)
        seconds.append(time.perf_counter() - start)
    if name == "command":
        memory = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    else:
        memory = own_memory("VmHWM") - imported
    print(json.dumps({"seconds": seconds, "memory": memory}))


if __name__ == "__main__":
    main()
