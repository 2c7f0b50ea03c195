"""Measuring time and memory, and reporting checks."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Timing(NamedTuple):
    """A contender's best time, and how much longer its first call took."""

    seconds: float
    compile_seconds: float
    outputs: Any


def time_all(contenders: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, Timing]:
    """Contenders take turns, so that a slow spell of the machine hits them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    outputs = {}
    for _ in range(1 + repeats):
        for name, run in contenders.items():
            start = time.perf_counter()
            outputs[name] = run()
            seconds[name].append(time.perf_counter() - start)
    return {
        name: Timing(min(later), max(first - min(later), 0), outputs[name])
        for name, (first, *later) in seconds.items()
    }


def in_a_process(*arguments: str) -> tuple[float, float]:
    """The seconds and peak gigabytes of a fresh Python process with these arguments."""
    # A process starts with its parent's peak, so a small one in between does the measuring.
    start, command = (
        time.perf_counter(),
        [sys.executable, "-c", _MEASURE, sys.executable, *arguments],
    )
    peak = int(subprocess.check_output(command))
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, peak * unit / 1e9


def check(passed: bool, claim: str) -> bool:
    """Print one check."""
    print(f"  {'ok    ' if passed else 'FAILED'} {claim}", flush=True)
    return passed
