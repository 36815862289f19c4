"""The files of a fit, and which of those in a folder may be replaced."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cosmoflash.core.files import PathLike
from cosmoflash.core.folders import ResultFolder, result_folder
from cosmoflash.readers.chains import ROOT

SUMMARY, ANALYSIS, STATE, CHECK, EXACT_RUNS = "summary.json", "resolved.yaml", "unfinished.npz", "check.json", "exact"
PLOTS = ("triangle.png", "data.png", "triangle.pdf", "data.pdf")
_CHAIN_FILE = re.compile(rf"{ROOT}(_\d+)?\.txt|{ROOT}\.(paramnames|ranges)")


def _unrecorded_files(folder: Path) -> list[str]:
    """Return the files of a finished fit that has no record of them, as its summary implies them."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        summary = json.loads((folder / SUMMARY).read_bytes())
        if summary.keys() >= {"format", "parameters", "draws", "blind"} and (folder / f"{ROOT}.paramnames").is_file():
            chains = [f"{ROOT}_{number + 1}.txt" for number in range(min(summary["chains"], 4096))]
            runs = [
                f"{EXACT_RUNS}/{path.name}" for path in (folder / EXACT_RUNS).glob("[0-9a-f]" * 20 + ".safetensors")
            ]
            by_command = [ANALYSIS, *PLOTS[:2], CHECK, *runs] * (folder / ANALYSIS).is_file()
            return [SUMMARY, f"{ROOT}.paramnames", f"{ROOT}.ranges", *chains, *by_command]
    return []


@contextmanager
def fit_folder(path: PathLike) -> Iterator[ResultFolder]:
    """Lock a fit's folder."""
    with result_folder(path) as folder:
        if not folder.has_record and (names := _unrecorded_files(folder.path)):
            folder.adopt(names)
        yield folder


def require_room_for_chains(folder: ResultFolder, *others: str, overwrite: bool) -> None:
    """Refuse a finished fit without ``overwrite``, and any user's file that GetDist would take for a chain."""
    chain_files = sorted(path.name for path in folder.path.iterdir() if _CHAIN_FILE.fullmatch(path.name))
    folder.require_writable([*chain_files, *others], overwrite=True)
    folder.require_writable([SUMMARY], overwrite=overwrite)
