#!/usr/bin/env python3
"""Runs the package's program of this script's name. pip installs it as gpu-sum and as gpu-sumd."""

import importlib.util
import os
import signal
import sys

package = importlib.util.find_spec("gpusum")  # importing it would load NumPy
assert package and package.origin
program = os.path.join(os.path.dirname(package.origin), "bin", os.path.basename(sys.argv[0]))
for number in signal.SIGPIPE, signal.SIGXFSZ:  # the program would inherit that Python ignores them
    signal.signal(number, signal.SIG_DFL)
os.execv(program, sys.argv)
