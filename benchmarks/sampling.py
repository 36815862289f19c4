"""Test the default sampler on hard posteriors, and print the tables of docs/results.md on it.

Usage: COSMOFLASH_DATA=... python benchmarks/sampling.py FOLDER [known] [tracers] [evidence]
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from timing import fit_seconds, fresh_machine, table
from tracers import write_analyses

from cosmoflash.inference import Chains, sample

sys.path.append(str(Path(__file__).parents[1] / "tests"))
Rows = Iterator[list[str]]
CMB_AND_BAO = ["planck-lite", "planck-low-tt", "planck-low-ee", "planck-lensing", "desi-dr2-bao"]


def fitted(analysis: Path | str, out: Path, *options: str) -> tuple[Chains, float]:
    """Run `cosmoflash fit` with empty caches, unless it has run before, and return its chains and its time."""
    if not (clock := out.with_suffix(".seconds")).exists():
        with tempfile.TemporaryDirectory() as cache:
            clock.write_text(
                str(fit_seconds([analysis, "--out", out, *options], fresh_machine(cache), stdout=sys.stderr))
            )
    return Chains.load(out), float(clock.read_text())


def differences(chains: Chains, truth: Chains) -> list[str]:
    """Return the worst difference of a sampled parameter's mean, in σ, and of its width."""
    pairs = [(chains[name], truth[name]) for name in chains.bounds]
    mean = max(abs(ours.mean() - theirs.mean()) / theirs.std() for ours, theirs in pairs)
    return [f"{mean:.2f}σ", f"{max(abs(ours.std() / theirs.std() - 1) for ours, theirs in pairs):.1%}"]


def log_evidence(chains: Chains) -> str:
    """Return ln Z with its error."""
    return "{log_evidence:.2f} ± {log_evidence_error:.2f}".format(**chains.facts)


def known(folder: Path) -> Rows:
    """Yield the worst errors over five seeds, on each small posterior whose answer is known."""
    from known_posteriors import SHAPES, errors_of, posterior_of

    for shape in SHAPES:
        runs = [sample(posterior_of(shape), seed=seed, evidence=True) for seed in range(100, 105)]
        mean, width, evidence = np.max([errors_of(shape, chains) for chains in runs], axis=0)
        failed = sum(bool(chains.problems) for chains in runs)
        nested = sum(chains.facts["method"] == "nested" for chains in runs)
        yield [shape, f"{mean:.3f}σ", f"{width:.1%}", f"{evidence:.3f}", str(failed), str(nested)]


def tracers(folder: Path) -> Rows:
    """Yield five seeds of each fit of three mock tracers, against nested sampling."""
    for path in write_analyses(folder):
        runs = [fitted(path, folder / f"{path.stem}-{seed}", "--seed", str(seed), "--evidence") for seed in range(5)]
        truth, seconds = fitted(path, folder / f"{path.stem}-nested", "--method", "nested")
        for seed, (chains, ours) in enumerate(runs):
            problems = "; ".join(chains.problems)
            yield [f"{path.stem}, {seed}", f"{ours:.0f} s", *differences(chains, truth), log_evidence(chains), problems]
        yield [f"{path.stem}, nested", f"{seconds:.0f} s", "", "", log_evidence(truth), "; ".join(truth.problems)]


def evidence(folder: Path) -> Rows:
    """Yield ln Z of Planck and DESI, against nested sampling, and what it adds to the time."""
    (lcdm := folder / "planck-desi.yaml").write_text(json.dumps({"likelihoods": CMB_AND_BAO}))
    for name, analysis in (("planck-desi", lcdm), ("planck-desi-w0wa", "planck-desi-w0wa")):
        _, plain = fitted(analysis, folder / name)
        chains, seconds = fitted(analysis, folder / f"{name}-evidence", "--evidence")
        truth, nested = fitted(analysis, folder / f"{name}-nested", "--method", "nested")
        times = (f"{value:.0f} s" for value in (plain, seconds, nested))
        yield [name, log_evidence(chains), log_evidence(truth), *differences(chains, truth), *times]


TABLES = {
    known: ("Posterior", "Mean", "Width", "ln Z", "Failed", "Fell back"),
    tracers: ("Fit and seed", "Time", "Mean", "Width", "ln Z", "Problems"),
    evidence: ("Fit", "ln Z", "Nested", "Mean", "Width", "Time", "With ln Z", "Nested"),
}

if __name__ == "__main__":
    root = Path(sys.argv[1])
    root.mkdir(parents=True, exist_ok=True)
    for rows, header in TABLES.items():
        if rows.__name__ in (sys.argv[2:] or [rows.__name__]):
            table(rows.__name__, header, rows(root))
