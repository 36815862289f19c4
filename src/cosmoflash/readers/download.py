"""Fetch published data sets by pinned address, and check them against their SHA-256."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import pooch
import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from cosmoflash.core.errors import InputError
from cosmoflash.readers.folder import Remote, data_sets

_RETRIES = Retry(
    total=4,
    connect=0,
    status_forcelist=(429, *range(500, 600)),
    backoff_factor=0.5,
    retry_after_max=60,
    raise_on_status=False,
)


def is_here(file: Remote) -> bool:
    """Return whether the data folder has a file, whole."""
    return file.path.is_file() and pooch.file_hash(str(file.path)) == file.sha256


def _fetch(url: str, path: str, _: object) -> None:
    """Download one file for `pooch`, and try again while the server is busy or failing."""
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRIES))
        with session.get(url, stream=True, timeout=30) as response, Path(path).open("wb") as file:
            response.raise_for_status()
            file.writelines(response.iter_content(2**16))


def _cause(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered with status {error.response.status_code}"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server cannot be reached"
    return "its checksum is wrong" if "SHA256" in str(error) else " ".join(str(error).split())


def download(name: str, *, mirror: str | None = None, progress: Callable[[int, int], None] = lambda *_: None) -> None:
    """Fetch the files of a set that the data folder lacks. ``mirror`` is a server laid out as that folder is."""
    sets = data_sets()
    if name not in sets:
        raise InputError(f"{name!r} is not one of the data sets {', '.join(sets)}.")
    missing = [
        file._replace(url=f"{mirror.rstrip('/')}/{quote(file.name)}") if mirror else file
        for file in sets[name]
        if not is_here(file)
    ]
    pooch.get_logger().setLevel("WARNING")
    for done, file in enumerate(missing):
        progress(done, len(missing))
        path = file.path
        if path.exists():
            raise InputError(f"{path} differs from the published file; move it away to fetch that one.")
        try:
            pooch.retrieve(file.url, f"sha256:{file.sha256}", path.name, path.parent, downloader=_fetch)
        except (OSError, ValueError) as error:
            listed = "".join(f"\n  {remote.url}\n    -> {remote.path}" for remote in missing[done:])
            raise InputError(
                f"cannot fetch {file.url} ({_cause(error)}). Fetch these files elsewhere, and put them here:{listed}"
            ) from None
    progress(len(missing) or 1, len(missing) or 1)
