"""Time the whole of `cosmoflash fit`, with empty caches and again, beside another commit if one is named.

Usage: COSMOFLASH_DATA=... python benchmarks/fits.py [--against COMMIT] [FITS]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import matplotlib.font_manager
from timing import fit_seconds, fresh_machine, table

from cosmoflash.readers.folder import data_file

ROOT = Path(__file__).parents[1]
FITS = ["act-dr6", "planck-desi-w0wa", "spt3g-2018"]
FITS += [f"{name}.yaml" for name in ("abacus-lrg", "pt-challenge", "boss", "boss-window-free", "lrg-x-planck")]


def checkout(commit: str | None, folder: Path) -> Path:
    """Copy the package and the examples of a commit, or of the working tree, and return the folder of the examples."""
    folder.mkdir()
    if commit:
        archive = subprocess.check_output(["git", "archive", commit, "src", "examples"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    else:
        for name in ("src", "examples"):
            shutil.copytree(ROOT / name, folder / name)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "src"], check=True)
    source = data_file("ptchallenge/ptchallenge_cmass2.npz")
    subprocess.run([sys.executable, "prepare_pt_challenge.py", source, "."], cwd=folder / "examples", check=True)
    return folder / "examples"


def seconds_of(fit: str, examples: Path, cache: str) -> float:
    """Run a fit into the folder ``out`` beside the examples. Matplotlib keeps its list of fonts."""
    folders = {"PYTHONPATH": str(examples.parent / "src"), "MPLCONFIGDIR": matplotlib.get_cachedir()}
    environment = fresh_machine(cache) | folders | {"NUMBA_CACHE_DIR": cache}
    return fit_seconds([fit, "--out", "out", "--overwrite"], environment, cwd=examples, check=True, capture_output=True)


def rows(fits: list[str], against: str | None, folder: Path) -> Iterator[list[str]]:
    """Yield the times of each fit, and the effective samples of its worst parameter."""
    ours, theirs = checkout(None, folder / "ours"), against and checkout(against, folder / "theirs")
    for fit in fits:
        cache = tempfile.mkdtemp(dir=folder)
        times = [seconds_of(fit, ours, cache) for _ in range(2)]
        effective = min(
            own["ess"] for own in json.loads((ours / "out/summary.json").read_bytes())["parameters"].values()
        )
        row = [f"`{fit}`", *(f"{seconds:.0f} s" for seconds in times), f"{effective:.0f}"]
        if theirs:
            before = seconds_of(fit, theirs, tempfile.mkdtemp(dir=folder))
            row += [f"{before:.0f} s", *(f"{before / seconds:.1f}×" for seconds in times)]
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against")
    parser.add_argument("fits", nargs="*", default=FITS)
    given = parser.parse_args()
    header = ["Fit", "Empty caches", "Second run", "Effective samples"]
    with tempfile.TemporaryDirectory() as scratch:
        more = [given.against, "Gain", "Second run"] * bool(given.against)
        table("Fits", header + more, rows(given.fits, given.against, Path(scratch)))
