"""Fit the analyses of examples/2025 with the default settings, and print their tables of docs/results.md.

Usage: COSMOFLASH_DATA=... python benchmarks/published.py FOLDER [NAMES]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from timing import fresh_machine, table

from cosmoflash.inference import Chains, read_analysis
from cosmoflash.inference.compare import compare
from cosmoflash.readers.documents import yaml_text

EXAMPLES = Path(__file__).parents[1] / "examples" / "2025"
# A mean and its 68% error (the mean of two, if they differ), or a 95% upper limit.
ACT = {  # arXiv:2503.14452 and arXiv:2503.14454
    "p-act": {"H0": (67.62, 0.50), "ns": (0.9709, 0.0038), "ombh2": (0.02250, 0.00011)},
    "p-act-lcdm": {"H0": (68.22, 0.36)},
    "p-act-nnu": {"nnu": (2.86, 0.13)},
    "p-act-nrun": {"nrun": (0.0062, 0.0052)},
    "p-act-yhe": {"YHe": (0.2312, 0.0092)},
    "p-act-omk": {"omk": (0.0019, 0.0015)},
    "p-act-mnu": {"mnu": (0.089,)},
}
DESI = {  # arXiv:2503.14738 and arXiv:2511.07517
    "desi-pantheon-plus": {"omegam": (0.3114, 0.0057), "H0": (67.51, 0.59), "w": (-0.838, 0.055), "wa": (-0.62, 0.205)},
    "desi-union3": {"omegam": (0.3275, 0.0086), "H0": (65.91, 0.84), "w": (-0.667, 0.088), "wa": (-1.09, 0.29)},
    "desi-dovekie": {"w": (-0.803, 0.054), "wa": (-0.72, 0.21)},
}
AGAINST_LCDM = {"desi-pantheon-plus": "−10.7, 2.8σ", "desi-union3": "−17.4, 3.8σ", "desi-dovekie": "3.2σ"}


def fitted(analysis: str | Path, folder: Path) -> float:
    """Run the command with empty caches, and return its time in seconds."""
    with tempfile.TemporaryDirectory() as cache:
        command, start = (
            [sys.executable, "-m", "cosmoflash", "fit", analysis, "--out", folder, "--overwrite"],
            time.perf_counter(),
        )
        subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | fresh_machine(cache))
        return time.perf_counter() - start


def rows(name: str, folder: Path) -> Iterator[list[str]]:
    """Yield a row for each published number of one analysis."""
    seconds = fitted(name if name == "p-act" else EXAMPLES / f"{name}.yaml", folder / name)
    chains, first = Chains.load(folder / name), [f"`{name}`", f"{seconds:.0f} s"]
    for parameter, published in (ACT | DESI)[name].items():
        draws = chains[parameter]
        if len(published) == 1:
            limit = chains.limits()[parameter]["upper95"]
            results = [f"< {limit:.3f}", f"< {published[0]}", f"{limit / published[0] - 1:+z.0%}"]
        else:
            form = "{{:.{0}f}} ± {{:.{0}f}}".format(1 - int(f"{published[1]:e}".partition("e")[2]))
            shift = (draws.mean() - published[0]) / published[1]
            results = [form.format(draws.mean(), draws.std()), form.format(*published), f"{shift:+.2f}σ"]
        yield [*first, f"`{parameter}`", *(text.replace("-", "−") for text in results)]
        first = ["", ""]
    if name in DESI:
        nested = read_analysis(EXAMPLES / f"{name}.yaml").model_copy(
            update={"parameters": {}, "derived_priors": {}, "plot": []}
        )
        (path := folder / f"{name}-lcdm.yaml").write_text(yaml_text(nested.document()), encoding="utf-8")
        fitted(path, path.with_suffix(""))
        found = compare([path.with_suffix(""), folder / name], folder / f"{name}-compared", overwrite=True).fits[1]
        ours = f"{found['delta_chi2']:.1f}, {found['significance']:.1f}σ".replace("-", "−")
        yield [*first, "Δχ² against ΛCDM", ours, AGAINST_LCDM[name], ""]


if __name__ == "__main__":
    root = Path(sys.argv[1])
    root.mkdir(parents=True, exist_ok=True)
    header = ("Analysis", "Time", "Parameter", "Ours", "Published", "Difference")
    table("The results of 2025", header, (row for name in sys.argv[2:] or ACT | DESI for row in rows(name, root)))
