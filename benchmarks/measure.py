"""Timers shared by the benchmarks."""

import os
import subprocess
import sys
import time
import timeit

# A child's peak memory starts from its parent's, so a small process stands in between.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def best_seconds(function, repeats=7):
    """The quickest of several calls, after one to warm up."""
    function()
    return min(timeit.repeat(function, number=1, repeat=repeats))


def in_process(*arguments, **environment):
    """Run Python; returns its output, its seconds and its peak memory in MB."""
    started = time.perf_counter()
    command = [sys.executable, "-c", _LAUNCHER, *map(str, arguments)]
    *output, peak = subprocess.check_output(
        command, text=True, env=os.environ | environment
    ).splitlines()
    megabytes = int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6
    return "\n".join(output), time.perf_counter() - started, megabytes
