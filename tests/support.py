"""Points, paths and helpers that several test files use."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import strategies as st

import cosmoflash as cf

ROOT = Path(__file__).parents[1]
DATA = Path(__file__).parent / "data"
PLANCK = {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12, "logA": 3.044, "ns": 0.9649, "tau": 0.0544}
UNUSUAL = PLANCK | {"H0": 64.0, "omch2": 0.125, "mnu": 0.25, "w": -0.75, "wa": -0.6}
EXTENDED = UNUSUAL | {"omk": -0.04, "nrun": 0.02, "YHe": 0.28, "nnu": 2.6, "num_massive_neutrinos": 3, "mnu": 0.6}
LRG = PLANCK | {"b1": 1.0, "b2": 0.5, "bs": -0.4}
K = [0.21, 0.02, 0.1]
OPTIONS = {
    "cmb": {"lmax": 800},
    "background": {"z": [1.0, 0.5]},
    "matter": {"k": K, "z": 0.5, "kind": "halofit"},
    "rsd": {"k": K, "z": 0.61, "fiducial": 0.31},
    "recon": {"k": K, "z": 0.61, "fiducial": 0.31},
    "cleft": {"k": K, "z": 0.5},
    "heft": {"k": K, "z": 0.5},
}

load = cache(cf.load)
needs_data = pytest.mark.skipif(not os.environ.get("COSMOFLASH_DATA"), reason="COSMOFLASH_DATA is not set")


def points_in(model):
    """Return a strategy for points in a model's box, with or without each optional parameter."""
    values = {
        name: st.sampled_from([own.low, own.high]) if own.ends_only else st.floats(own.low, own.high)
        for name, own in load(model).parameters.items()
    }
    optional = {name: values.pop(name) for name, own in load(model).parameters.items() if own.default is not None}
    return st.fixed_dictionaries(values, optional=optional)


def without(point, *names):
    return {name: value for name, value in point.items() if name not in names}


def command(*arguments, cwd, status=0, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "cosmoflash", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


class DataBlock:
    """What the CosmoSIS module uses of that package's class. `test_cosmosis.py` also runs the real one."""

    def __init__(self, sections):
        self.values = {
            (section, name.lower()): value for section, entries in sections.items() for name, value in entries.items()
        }

    def __getitem__(self, key):
        return self.values[key[0], key[1].lower()]

    def __setitem__(self, key, value):
        self.values[key[0], key[1].lower()] = value

    def has_value(self, section, name):
        return (section, name.lower()) in self.values

    def keys(self, section):
        return [key for key in self.values if key[0] == section]

    def get(self, section, name, default=None):
        return self.values.get((section, name.lower()), default)

    get_string = get_double = get_int = get_bool = get

    def put_grid(self, section, *items):
        self.values |= {(section, name): value for name, value in zip(items[::2], items[1::2], strict=True)}
