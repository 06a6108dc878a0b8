"""Timers and intervals shared by the benchmarks."""

import os
import subprocess
import sys
import time
import timeit

import numpy as np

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


def with_interval(statistic, *columns):
    """A statistic of paired columns, with its 95% bootstrap interval if there are several rows."""
    rng, count = np.random.default_rng(0), len(columns[0])
    draws = [statistic(*(c[k] for c in columns)) for k in rng.integers(count, size=(2000, count))]
    low, high = np.percentile(draws, [2.5, 97.5], method="nearest")
    return f"{statistic(*columns):.3f}" + f" ({low:.3f} to {high:.3f})" * (count > 1)


def mean_of(values):
    return with_interval(np.mean, values)


def ratio_of(first, second):
    return with_interval(lambda a, b: a.sum() / b.sum(), first, second) + "×"
