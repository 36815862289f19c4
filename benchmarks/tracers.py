"""Make mock LRGs, ELGs and quasars like AbacusSummit's, with the Gaussian errors of an 8 (Gpc/h)³ box."""

from pathlib import Path

import numpy as np
from scipy.special import eval_legendre

import cosmoflash as cf
from cosmoflash.readers.documents import yaml_text

FIDUCIAL = {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12}
TRUTH = FIDUCIAL | {"logA": 3.0364, "ns": 0.9649}
VOLUME, STEP = 8e9, 0.005
TRACERS = {  # z, 1/n̄, and the bias
    "lrg": (0.8, 2000, {"b1": 1.0, "b2": -0.3, "bs": -0.5, "alpha0": 10, "alpha2": -20, "sn0": -200, "sn2": -2e4}),
    "elg": (1.1, 400, {"b1": 0.25, "b2": -0.5, "bs": 0.1, "alpha0": 2, "alpha2": -5, "sn0": 50, "sn2": -2e3}),
    "qso": (1.4, 8000, {"b1": 1.1, "b2": 0.1, "bs": -0.6, "alpha0": 5, "alpha2": -15, "sn0": 0, "sn2": -4e4}),
}
LCDM = {
    "H0": {"uniform": [20, 100]},
    "omch2": {"uniform": [0.01, 0.99]},
    "logA": {"uniform": [1.61, 3.91]},
    "ombh2": {"normal": [0.02218, 0.00055]},
    "ns": {"normal": [0.9649, 0.042]},
}
"""DESI DR1's priors (arXiv:2411.12022), with those of the next two lines."""
W0WA = {"w": {"uniform": [-3, 1]}, "wa": {"uniform": [-3, 2]}}
FADING = {"w+wa": {"uniform": [-6, 0]}}


def likelihood(name: str, folder: Path) -> dict:
    """Write one tracer's P0, P2 and covariance, and return its entry in an analysis."""
    (z, noise, bias), k = TRACERS[name], np.arange(4.5, 40) * STEP
    multipoles = cf.load("rsd")(TRUTH | bias, k=k, z=z, fiducial=FIDUCIAL)
    mu, weights = np.polynomial.legendre.leggauss(12)
    ells = np.array([[0], [2], [4]])
    legendre = eval_legendre(ells, mu)
    modes, projectors = VOLUME * k**2 * STEP / (2 * np.pi**2), ((2 * ells + 1) * legendre)[:2]
    blocks = np.einsum("am,bm,km,m->abk", projectors, projectors, (multipoles.T @ legendre + noise) ** 2, weights)
    np.savetxt(folder / f"{name}.txt", np.c_[k, multipoles[:2].T])
    np.save(folder / f"{name}.npy", np.block([[np.diag(block / modes) for block in row] for row in blocks]))
    sample = {"name": name, "data": f"{name}.txt", "z": z, "fiducial": FIDUCIAL, "range": [0.02, 0.2]}
    return {"full-shape": {"covariance": f"{name}.npy", "samples": [sample | {"basis": "desi", "shot_noise": noise}]}}


def write_analyses(folder: Path) -> list[Path]:
    """Write the data and the two analyses, and return their paths."""
    lcdm = {"likelihoods": [likelihood(name, folder) for name in TRACERS], "parameters": LCDM}
    analyses = {"tracers": lcdm, "tracers-w0wa": lcdm | {"parameters": LCDM | W0WA, "derived_priors": FADING}}
    for name, document in analyses.items():
        (folder / f"{name}.yaml").write_text(yaml_text(document))
    return [folder / f"{name}.yaml" for name in analyses]
