"""Fit the analyses of examples/new-physics from no runs, and print their table of docs/new-physics.md.

Usage, in a clone: COSMOFLASH_DATA=... python benchmarks/new_physics.py FOLDER [NAMES]
"""

import contextlib
import subprocess
import sys
from pathlib import Path
from typing import Any

from published import fitted
from timing import table

from cosmoflash.inference import Chains
from cosmoflash.readers.documents import read_yaml, yaml_text

ROOT = Path(__file__).parents[1]
FLAT = "757a795:src/cosmoflash/pretrained/cmb.safetensors"
CURVED = {
    "likelihoods": ["planck-lite", "planck-low-tt", "planck-low-ee"],
    "parameters": {"omk": {"uniform": [-0.1, 0.05]}, "H0": {"uniform": [40, 100]}},
    "sampler": {"min_ess": 4000},
}
ANALYSES: dict[str, dict[str, Any]] = {
    path.stem: read_yaml(path) for path in sorted((ROOT / "examples" / "new-physics").glob("*.yaml"))
}
ANALYSES["early-dark-energy-without-H0"] = ANALYSES["early-dark-energy"] | {"derived_priors": {}}
ANALYSES["curvature"] = CURVED | {"solver": "camb", "emulators": {"cmb": "flat.safetensors"}}


def chains_of(name: str, analysis: dict[str, Any]) -> tuple[Chains, float]:
    """Fit an analysis in the working folder."""
    Path(f"{name}.yaml").write_text(yaml_text(analysis), encoding="utf-8")
    seconds = fitted(f"{name}.yaml", Path(name))
    return Chains.load(name), seconds


def row(name: str) -> list[str]:
    """Return the runs, the time and the errors of one fit, in a folder with no earlier runs."""
    Path(name).mkdir(exist_ok=True)
    with contextlib.chdir(name):
        if name == "curvature":
            Path("flat.safetensors").write_bytes(subprocess.check_output(["git", "-C", ROOT, "show", FLAT]))
        chains, seconds = chains_of(name, ANALYSES[name])
        if name == "curvature":
            shipped = chains_of("shipped", CURVED)[0].statistics
            worst = max(abs(chains[one].mean() - found["mean"]) / found["std"] for one, found in shipped.items())
            width = max(abs(chains[one].std() / found["std"] - 1) for one, found in shipped.items())
            print(f"beside the shipped emulator: means within {worst:.3f}σ, widths {width:.1%}", file=sys.stderr)
    solver = chains.facts["solver"]
    scatter = [f"{max(one[part] for one in solver['rounds'][-2:]):.2f}" for part in ("bulk", "tails")]
    shift = max(abs(found["shift"]) for found in solver["parameters"].values())
    return [name, str(chains.facts["solver_runs"]), f"{seconds / 60:.1f} min", *scatter, f"{shift:.3f}σ"]


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(sys.argv[1]):
        header = ("Model", "Runs", "Time", "Δχ² in the bulk", "In the tails", "Largest shift")
        table("New physics", header, map(row, sys.argv[2:] or ANALYSES))
