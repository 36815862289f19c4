"""Solvers for the tests of the training pipeline."""

import os
import signal
import time

import numpy as np

X = np.linspace(0.1, 3, 60)
_LEAKED = []


def waves(point, pause=0.0):
    time.sleep(pause)
    a, b = point["a"], point["b"]
    return {"x": X, "bump": np.exp(a * np.sin(X)) + b**2, "wave": a * np.sin(3 * X + b)}


def with_fast(point):
    return {"x": X, "y": point["a"] * X + point["b"][:, None]}


def polynomial(point):
    return np.array([point["a"] ** 3 * point["b"], 1 + point["b"] ** 2])


def faulty(point):
    """Fail in a different way in each tenth of the range of a."""
    print("solvers may print")
    tenth = int(10 * point["a"])
    if tenth == 1:
        raise RuntimeError("no convergence")
    if tenth == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    if tenth == 5:
        time.sleep(60)
    if tenth == 6:
        _LEAKED.append(np.ones(30_000_000))
    return np.array([np.nan if tenth == 7 else point["a"], len(_LEAKED)])


def deaf(point):
    return {"x": X, "y": np.exp(point["a"] * np.sin(X))}
