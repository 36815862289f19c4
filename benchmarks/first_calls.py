"""How long a new process waits, on a machine that has compiled nothing and on one that has.

Usage: python benchmarks/first_calls.py [MODELS]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from timing import LRG, PLANCK, fresh_machine, shown, table

GALAXIES = {"k": [0.05, 0.1, 0.2], "z": 0.61}
JOBS: dict[str, tuple[dict[str, float], dict[str, Any]]] = {
    "cmb": (PLANCK, {"lmax": 2508}),
    "background": (PLANCK, {"z": [0.5, 1]}),
    "matter": (PLANCK, GALAXIES | {"kind": "hmcode"}),
    "rsd": (LRG, GALAXIES | {"fiducial": 0.31}),
}
HEADER = ("Model", "On NumPy", "Longest call", "Compiled after", "Later processes: longest call", "Compiled after")


def watch(name: str) -> None:
    """Call a model until compiled code has taken over, and print its usual and longest times, and their sum."""
    import cosmoflash as cf
    from cosmoflash.core.program import COMPILED

    (point, options), times = JOBS[name], []
    predict = cf.load(name).prepare(**options)
    while not COMPILED:
        start = time.perf_counter()
        predict(point)
        times.append(time.perf_counter() - start)
    print(json.dumps([sorted(times)[len(times) // 2], max(times), sum(times)]))


def rows(names: list[str]) -> Iterator[list[str]]:
    """Yield two processes' times for each model."""
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            command, environment = [sys.executable, __file__, "--watch", name], os.environ | fresh_machine(cache)
            first, later = (json.loads(subprocess.check_output(command, env=environment)) for _ in range(2))
        yield [f"`{name}`", *map(shown, (*first, *later[1:]))]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--watch"]:
        watch(sys.argv[2])
    else:
        table("The first calls", HEADER, rows(sys.argv[1:] or list(JOBS)))
