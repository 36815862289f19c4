"""Clocks and tables."""

import os
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterable, Sequence
from typing import Any

os.environ.setdefault("COSMOFLASH_WAIT", "1")  # so that a warm call runs compiled code
PLANCK = {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12, "logA": 3.044, "ns": 0.9649, "tau": 0.0544}
LRG = PLANCK | {"b1": 1.0, "b2": 0.5, "bs": -0.4}


def seconds(function: Callable[[], Any], budget: float = 0.25) -> float:
    """Return the time of one warm call: the best mean of seven rounds."""
    for _ in range(3):
        once = timeit.timeit(function, number=1)
    count = max(1, int(budget / 7 / once))
    return min(timeit.repeat(function, number=count, repeat=7 if once < budget else 2)) / count


def fresh_machine(cache: str) -> dict[str, str]:
    """Return the environment of a user with this cache folder and the default settings."""
    return {"XDG_CACHE_HOME": cache, "COSMOFLASH_WAIT": "0"}


def fit_seconds(arguments: Sequence[Any], environment: dict[str, str], **settings: Any) -> float:
    """Return the time of the whole of `cosmoflash fit`."""
    command = [sys.executable, "-m", "cosmoflash", "fit", *arguments]
    return timeit.timeit(lambda: subprocess.run(command, env=os.environ | environment, **settings), number=1)


def shown(time: float) -> str:
    """Return a time with its unit."""
    return f"{time * 1e6:.3g} µs" if time < 9.995e-4 else f"{time * 1e3:.3g} ms" if time < 0.9995 else f"{time:.3g} s"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
