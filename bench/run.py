#!/usr/bin/env python3
"""Measures gpu-sum, and prints each target beside its reference from the same run, as Markdown.

The programs are those in $GPUSUM_BUILD/bin, or else in build/bin. Sizes are for each operand, and
GB/s counts the bytes of the operands and of the result. Every result is checked, and so is the
transport that carried it. The exit code is 1 if a section broke; a missed target is only marked.
"""

import argparse
import dataclasses
import json
import os
import platform
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import across_processes
import beside_peers
import costs
import mixed_types
import recordings
import same_host
import shared_memory
import sweep
from programs import BIN, BUILD, HERE, need_gpu, run, start_worker, worker_info
from report import GIB, CannotRun, Failure, Plan, Results, Table


def hardware(plan: Plan) -> Results:
    """The host, and what a worker with default settings takes."""
    with start_worker() as worker:
        info = worker_info(worker)
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    yield Table(
        "This host",
        ["Part", "Description"],
        [
            ["Processor", f"{(models or ['?'])[0]}, {len(os.sched_getaffinity(0))} cores"],
            ["Memory", f"{memory / GIB:.0f} GiB"],
            ["System", platform.platform()],
            ["gpu-sumd", info["version"]],
            *([f"Device {device['name']}", device["description"]] for device in info["devices"]),
        ],
    )


def kernels(plan: Plan) -> Results:
    """The kernels alone, beside torch.add."""
    need_gpu()
    yield run(sys.executable, HERE / "kernels.py").stdout


def files(plan: Plan) -> Results:
    """The command on f32 checkpoints and .npy files, beside PyTorch and NumPy scripts."""
    from files import main_cases  # here, since only this needs safetensors and ml_dtypes

    return main_cases(plan)


def more_files(plan: Plan) -> Results:
    """The same on bf16 checkpoints, Fortran order and tiny files."""
    from files import other_cases

    return other_cases(plan)


def python(plan: Plan) -> Results:
    """The Python package beside C, for pairs, pushes and all-reduce."""
    from python_calls import beside_c  # here, since the build may have no package

    return beside_c(plan)


def state_dict(plan: Plan) -> Results:
    """A push of 1,000 tensors from Python, beside one of a flat array."""
    import python_calls

    return python_calls.state_dict(plan)


def ddp(plan: Plan) -> Results:
    """A step of DistributedDataParallel through the package's hook, beside gloo."""
    from python_calls import training

    return training(plan)


def gpu_arrays(plan: Plan) -> Results:
    """All-reduce of CUDA tensors beside gloo, and a pair in GPU blocks."""
    from gpu_arrays import targets

    return targets(plan)


def stacks(plan: Plan) -> Results:
    """The command on a stack of 10,000 frames, beside NumPy on a memory map."""
    from files import stack_cases

    return stack_cases(plan)


SECTIONS: dict[str, Callable[[Plan], Results]] = {
    "hardware": hardware,
    "local": same_host.local,
    "two-cores": same_host.two_cores,
    "idle": same_host.idle,
    "sizes": sweep.sizes,
    "peers": beside_peers.compare,
    "groups": across_processes.groups,
    "totals": across_processes.totals,
    "files": files,
    "more-files": more_files,
    "stacks": stacks,
    "shared": shared_memory.speed,
    "bits": shared_memory.same_bits,
    "kernels": kernels,
    "python": python,
    "state-dict": state_dict,
    "ddp": ddp,
    "gpu-arrays": gpu_arrays,
    "curve": costs.curve,
    "metrics": costs.metrics,
    "types": sweep.types,
    "mixed-types": mixed_types.speed,
    "unaligned": sweep.unaligned,
    "socket-sizes": sweep.socket_sizes,
    "traces": recordings.traces,
    "tune": recordings.tune,
}
ON_REQUEST = "traces", "tune"


def run_section(name: str, plan: Plan) -> Results:
    """The section's results, and a line in place of whatever it raises."""
    start = time.monotonic()
    try:
        yield from SECTIONS[name](plan)
    except CannotRun as reason:
        yield f"Skipped: {reason}."
    except Exception as error:
        if not isinstance(error, RuntimeError):
            traceback.print_exc()
        yield Failure(f"The section {name} failed: {error}")
    print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)


def parse_arguments() -> argparse.Namespace:
    listing = "".join(
        f"\n  {name:12} {section.__doc__}{' Only on request.' * (name in ON_REQUEST)}"
        for name, section in SECTIONS.items()
    )
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"sections:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="what to run; see below")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument(
        "--folder", type=Path, default=BUILD / "recordings", help="where traces and tune write"
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it all runs")
    args = parser.parse_args()
    for name in args.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section {name!r}; choose from {', '.join(SECTIONS)}")
    if not (BIN / "gpu-sumd").exists():
        parser.error(f"there is no gpu-sumd in {BIN}; build it, or set GPUSUM_BUILD")
    return args


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers and peers end too
    plan = Plan.quick(args.folder) if args.quick else Plan(args.folder)
    names = args.sections or [name for name in SECTIONS if name not in ON_REQUEST]

    results: dict[str, list[Table | str]] = {}
    for name in dict.fromkeys(["hardware", *names]):
        print(f"## {name}\n", flush=True)
        results[name] = []
        for result in run_section(name, plan):
            print(str(result).rstrip(), end="\n\n", flush=True)
            results[name].append(result)
            if args.json:
                args.json.write_text(json.dumps(results, default=dataclasses.asdict) + "\n")
    return any(isinstance(result, Failure) for found in results.values() for result in found)


if __name__ == "__main__":
    sys.exit(main())
