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


def expansion_rate(point, z):
    """A flat universe whose dark energy thaws as (1 + z)^drift."""
    matter = (point["ombh2"] + point["omch2"]) / (point["H0"] / 100) ** 2
    return point["H0"] * np.sqrt(matter * (1 + z) ** 3 + (1 - matter) * (1 + z) ** point["drift"])


def sound_horizon(point):
    return 147 * (point["omch2"] / 0.12) ** -0.23 * np.exp(-0.05 * point["drift"])


def thawing(point, highest_drift=np.inf):
    if point["drift"] > highest_drift:
        raise RuntimeError("too much drift")
    z = np.linspace(0, 3, 3001)
    rate = expansion_rate(point, z)
    distance = np.append(0, np.cumsum(299792.458 * np.diff(z) / expansion_rate(point, z[1:] - 5e-4)))
    numbers = {"rdrag": sound_horizon(point), "w_today": point["drift"] / 3 - 1}
    return {"z": z, "hubble": rate, "comoving_distance": distance} | numbers


def clocks(cosmology, z, rate):
    return -0.5 * (((cosmology["gain"] * cosmology.background(z=z)["hubble"] / rate - 1) / 0.01) ** 2).sum()
