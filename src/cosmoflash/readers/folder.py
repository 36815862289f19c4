"""The published data sets, and the folder that holds them."""

import json
import os
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from cosmoflash.core.caches import cache_folder
from cosmoflash.core.errors import InputError, MissingDataError

SOURCES = Path(__file__).parent / "sources.json"


def data_folder() -> Path:
    """Return ``COSMOFLASH_DATA``, or else the folder that ``cosmoflash data`` fills."""
    return Path(os.environ.get("COSMOFLASH_DATA") or cache_folder() / "data").expanduser()


class Remote(NamedTuple):
    """One published file. ``name`` is its path inside the data folder."""

    name: str
    url: str
    sha256: str

    @property
    def path(self) -> Path:
        """Where it belongs."""
        return (data_folder() / self.name).absolute()


def data_sets() -> dict[str, list[Remote]]:
    """Return the files of each set."""
    return {
        name: [
            Remote(f"{group['folder']}/{file}", group["url"] + quote(group.get("published_as", file)), digest)
            for group in groups
            for file, digest in group["files"].items()
        ]
        for name, groups in json.loads(SOURCES.read_bytes()).items()
    }


def absent(path: Path, described: str) -> InputError:
    """Return the error for a file that does not exist, with the command that fetches it if it is a published one."""
    for name, files in data_sets().items():
        if any(file.path == path.absolute() for file in files):
            return MissingDataError(
                f"{path} is missing; run `cosmoflash data {name}`, or set COSMOFLASH_DATA to its folder."
            )
    return InputError(f"{described} does not exist.")


def data_file(name: str) -> Path:
    """Return the path of a file in the data folder, which must exist."""
    path = data_folder() / name
    if not path.is_file() and name.startswith("candl/") and (candl := find_spec("candl")) and candl.origin:
        inside = Path(candl.origin).parent / name.removeprefix("candl/")  # candl 1.8 carries these files
        path = inside if inside.is_file() else path
    if not path.is_file():
        raise absent(path, str(path))
    return path
