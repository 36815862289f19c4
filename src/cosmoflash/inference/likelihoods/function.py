"""A user's likelihood: a plain function of a `Cosmology` that returns ln L."""

import importlib
import inspect
import runpy
import sys
import traceback
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Likelihood, LikelihoodTerm, located

_NOT_TRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
_ADVICE = (
    "Samplers need its gradient, so whatever depends on the cosmology must go through jax.numpy: "
    "use jax.numpy in place of numpy, scipy and math, jax.numpy.where in place of `if`, and no float()."
)


class _InFile:
    """A function in a file. It pickles as its address, and so loads in a process that cannot import the file."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.__name__ = path, name
        sys.path.insert(0, str(path.parent))  # for the modules beside it
        try:
            self.__wrapped__ = runpy.run_path(str(path), run_name=path.stem)[name]
        finally:
            sys.path.remove(str(path.parent))

    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        return self.__wrapped__(*arguments, **settings)

    def __reduce__(self) -> Any:
        return _InFile, (self.path, self.__name__)

    def __repr__(self) -> str:
        return f"{self.path}:{self.__name__}"


def _where(error: BaseException) -> str:
    """Return the last line that ran of a user's own code."""
    package = str(Path(__file__).parents[2])
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [
        frame
        for frame in frames
        if "-packages" not in frame.filename and not frame.filename.startswith((package, "<frozen"))
    ]
    return f" at {theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""


class FunctionLikelihood(Likelihood):
    """``function(cosmology, **settings)``. It reads its nuisance parameters as ``cosmology[name]``."""

    function: Callable[..., Any]
    settings: dict[str, Any]

    @property
    def title(self) -> str:
        """The function's name."""
        return str(getattr(getattr(self.function, "func", self.function), "__name__", self.function))

    def entry(self) -> dict[str, Any]:
        """Return the function's address, with its settings."""
        function = self.function
        if not isinstance(function, _InFile) and not (
            inspect.isfunction(function) and "<" not in function.__qualname__
        ):
            raise InputError(f"{self.title} has no address of the form module:function, so it cannot be written down.")
        return {
            repr(function) if isinstance(function, _InFile) else f"{function.__module__}:{self.title}": self.settings
        }

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Return the function, with its faults explained."""

        def log_likelihood(cosmology: Cosmology) -> Array:
            try:
                value = self.function(cosmology, **self.settings)
            except InputError:
                raise
            except Exception as error:
                if isinstance(error, _NOT_TRACEABLE) or isinstance(error.__cause__, _NOT_TRACEABLE):
                    raise InputError(
                        f"JAX cannot trace the likelihood {self.title}{_where(error)}. {_ADVICE}"
                    ) from error
                cause = f"{type(error).__name__}{_where(error)}: {' '.join(str(error).split()):.300}"
                raise InputError(f"the likelihood {self.title} raised {cause}") from error
            if not isinstance(value, float | int | np.number | np.ndarray | jax.Array) or np.size(value) != 1:
                got = f"shape {np.shape(value)}" if np.ndim(value) else f"a {type(value).__name__}"
                raise InputError(f"the likelihood {self.title} must return one number, ln L; it returned {got}.")
            return jnp.reshape(value, ())

        return LikelihoodTerm(log_likelihood, undeclared=[log_likelihood])


def from_function(function: Callable[..., Any], /, **settings: Any) -> Likelihood:
    """Return the likelihood whose ln L is ``function(cosmology, **settings)``.

    A function that needs no settings can be added to a likelihood, or given to `Posterior`, as it is.
    """
    if not callable(function) or (isinstance(function, type) and issubclass(function, Likelihood)):
        raise InputError(f"{function!r:.60} is neither a likelihood nor a function of a cosmology.")
    likelihood = FunctionLikelihood(function=function, settings=settings)
    try:
        inspect.signature(function, annotation_format=Format.FORWARDREF).bind(None, **settings)
    except TypeError as error:
        raise InputError(f"the likelihood {likelihood.title}: {error}.") from None
    return likelihood


def _setting(value: Any, folder: Path) -> Any:
    """Return a list of numbers as an array, and the name of a file as its absolute path."""
    if isinstance(value, Mapping):
        return {name: _setting(item, folder) for name, item in value.items()}
    with suppress(ValueError, OSError):
        if isinstance(value, list) and value and (array := np.array(value)).dtype.kind in "fi":
            return array
        if isinstance(value, str) and (value.startswith("data:") or located(value, folder).is_file()):
            return str(located(value, folder))
    return [_setting(item, folder) for item in value] if isinstance(value, list) else value


def from_address(address: str, settings: Any, folder: Path) -> Likelihood:
    """Return the likelihood ``module:function`` or ``file.py:function``. A module in ``folder`` comes first."""
    module, _, name = address.rpartition(":")
    if not isinstance(settings, Mapping):
        raise InputError(f"the settings of {address} must be a mapping of names to values")
    path = located(module if module.endswith(".py") else f"{module.replace('.', '/')}.py", folder)
    try:
        function = _InFile(path, name) if path.is_file() else getattr(importlib.import_module(module), name)
    except Exception as error:
        missing = isinstance(error, KeyError | AttributeError) and name in str(error) and not _where(error)
        cause = f"it has no {name}" if missing else f"{type(error).__name__}{_where(error)}: {error}"
        raise InputError(f"cannot load the likelihood {address}: {cause}") from None
    return from_function(function, **{str(key): _setting(value, folder) for key, value in settings.items()})
