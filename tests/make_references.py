"""Remake tests/data/camb_cmb.npz from CAMB at the reference settings. It takes a few minutes."""

import numpy as np
from support import DATA, PLANCK, UNUSUAL

import cosmoflash as cf
from cosmoflash.parameters import DEFAULTS
from cosmoflash.training.solvers.camb import cmb

STEPS = {
    "H0": 0.15,
    "ombh2": 2e-4,
    "omch2": 1e-3,
    "logA": 0.02,
    "ns": 0.01,
    "tau": 0.004,
    "mnu": 0.03,
    "w": 0.03,
    "nnu": 0.05,
}

if __name__ == "__main__":
    settings = cf.load("cmb").recipe["solver"]["settings"]
    runs = [cmb(point, {}, **settings) for point in (PLANCK, UNUSUAL)]
    arrays = {name: np.vstack([run[name] for run in runs]) for name in ("tt", "te", "ee", "bb", "pp")} | {
        "ell": runs[0]["ell"]
    }
    for name, step in STEPS.items():
        up, down = (
            cmb(PLANCK | {name: (DEFAULTS | PLANCK)[name] + shift}, {}, **settings | {"lmax": 3000})
            for shift in (step, -step)
        )
        arrays[f"slope_{name}"] = np.vstack([(up[own] - down[own]) / (2 * step) for own in ("tt", "te", "ee")])[
            :, up["ell"] <= 2500
        ]
    np.savez_compressed(DATA / "camb_cmb.npz", **{name: array.astype(np.float32) for name, array in arrays.items()})
