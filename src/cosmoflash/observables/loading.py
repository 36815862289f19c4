"""Open an emulator by name or by path."""

import importlib
from pathlib import Path
from typing import Any

from cosmoflash.core import storage
from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike

PRETRAINED = Path(__file__).parents[1] / "pretrained"
MODELS = {
    "background": "background:Background",
    "cmb": "cmb:CMB",
    "matter": "matter:Matter",
    "rsd": "rsd:RSD",
    "cleft": "real_space:CLEFT",
    "heft": "real_space:HEFT",
    "recon": "recon:Recon",
    "plain": "plain:Plain",
    "plain-cmb": "plain:PlainCMB",
    "taylor": "plain:Taylor",
}


def shipped() -> list[str]:
    """Return the names of the emulators that come with the package."""
    return sorted(path.stem for path in PRETRAINED.glob("*.safetensors"))


def build(contents: storage.Contents) -> Any:
    """Return the emulator that a file's contents describe."""
    model = str(contents.description.get("model"))
    if model not in MODELS:
        raise InputError(f"unknown model {model!r:.40}; this release has {', '.join(MODELS)}.")
    module, name = MODELS[model].split(":")
    return getattr(importlib.import_module(f"cosmoflash.observables.{module}"), name)(contents)


def load(name: PathLike) -> Any:
    """Return a shipped emulator, or the one in a file. Loading runs no code from the file.

    Parameters
    ----------
    name
        One of `shipped`, or a path.
    """
    path = PRETRAINED / f"{name}.safetensors" if name in shipped() else Path(name)
    if not path.is_file():
        raise InputError(f"{str(name)!r} is neither a file nor a shipped emulator ({', '.join(shipped())}).")
    contents = storage.read(path)
    try:
        if contents.format == 1:
            from cosmoflash.observables.migration import from_format_1

            contents = from_format_1(contents, PRETRAINED / "background.safetensors")
        return build(contents)
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a whole emulator: {type(error).__name__} {error}") from None
