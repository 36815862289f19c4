"""Fit Planck's one-parameter extensions, check each against CAMB, and print the table of docs/results.md.

Usage: COSMOFLASH_DATA=... python benchmarks/extensions.py FOLDER [ROW NUMBERS]
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from timing import table

from cosmoflash.inference import Chains

PLANCK = ["planck-lite", "planck-low-tt", "planck-low-ee"]
LENSING = [*PLANCK, "planck-lensing"]
# Planck 2018 VI (arXiv:1807.06209): a mean and its 68% error, or a 95% upper limit.
CASES = [
    ("omk", [-0.1, 0.05], PLANCK, (-0.044, 0.0165)),
    ("omk", [-0.1, 0.05], LENSING, (-0.0106, 0.0065)),
    ("Alens", [0.5, 1.6], PLANCK, (1.180, 0.065)),
    ("YHe", [0.15, 0.35], PLANCK, (0.240, 0.0125)),
    ("nrun", [-0.06, 0.06], LENSING, (-0.0045, 0.0067)),
    ("mnu", [0, 1], PLANCK, (0.257,)),
    ("mnu", [0, 1], LENSING, (0.241,)),
]


def row(folder: Path, name: str, prior: list[float], likelihoods: list[str], published: tuple[float, ...]) -> list[str]:
    """Run one fit and its check with the default settings."""
    parameters = {name: {"uniform": prior}} | ({"num_massive_neutrinos": 3} if name == "mnu" else {})
    analysis = folder.with_suffix(".yaml")
    analysis.write_text(json.dumps({"likelihoods": likelihoods, "parameters": parameters}))
    command, start = [sys.executable, "-m", "cosmoflash"], time.perf_counter()
    subprocess.run([*command, "fit", analysis, "--out", folder, "--overwrite"], check=True, stdout=sys.stderr)
    seconds = time.perf_counter() - start
    subprocess.run([*command, "check", folder], check=True, stdout=sys.stderr)
    draws, report = Chains.load(folder)[name], json.loads((folder / "check.json").read_text())
    if len(published) == 1:
        limit = np.quantile(draws, 0.95)
        results = [f"< {limit:.3f}", f"< {published[0]}", f"{limit / published[0] - 1:+.0%}"]
    else:
        shift = (draws.mean() - published[0]) / published[1]
        results = [f"{draws.mean():.4f} ± {draws.std():.4f}", "{} ± {}".format(*published), f"{shift:+.2f}σ"]
    moved = max(abs(own["shift"]) for own in report["parameters"].values())
    return [f"`{name}`" + ", with lensing" * (likelihoods is LENSING), *results, f"{moved:.3f}σ", f"{seconds:.0f} s"]


if __name__ == "__main__":
    root = Path(sys.argv[1])
    root.mkdir(parents=True, exist_ok=True)
    chosen = [int(number) for number in sys.argv[2:]] or range(len(CASES))
    header = ("Parameter", "Ours", "Published", "Difference", "`check`", "Fit")
    table("Extensions", header, (row(root / f"{number}-{CASES[number][0]}", *CASES[number]) for number in chosen))
