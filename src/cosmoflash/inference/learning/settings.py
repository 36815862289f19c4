"""The ``solver`` of an analysis, and where its runs go."""

from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

from pydantic import Field, ValidationInfo, field_validator

from cosmoflash.inference.likelihoods.base import located
from cosmoflash.training.recipe import Solver

_BUILT_IN = ("camb", "class")


class LearnedSolver(Solver):
    """An exact code that a fit runs where the posterior is.

    Attributes
    ----------
    runs
        The folder that holds a data set for each model. By default ``runs``, in the working folder.
    folder
        Where a user's module lies. By default, beside the analysis.
    max_runs
        The most new runs that one fit may start.
    runs_per_round
        By default 50, or five for each of the solver's sampled parameters if that is more.
    """

    runs: str = Field("", validate_default=True)
    folder: str = Field(".", validate_default=True)
    max_runs: int = Field(1000, ge=1, le=10_000)
    runs_per_round: int | None = Field(None, ge=25, le=1000)

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if ":" not in name and name.lower() not in _BUILT_IN:
            raise ValueError(f"{name!r} is neither {', '.join(_BUILT_IN)} nor module:function")
        return name.replace(".py:", ":") if ":" in name else name.lower()

    @field_validator("runs", "folder")
    @classmethod
    def _located(cls, path: str, info: ValidationInfo) -> str:
        return str(located(path, (info.context or {}).get("folder", Path())) if path else Path("runs").absolute())


class Resources(NamedTuple):
    """Where solver runs go, with the meanings that `cosmoflash.training.simulate.simulate` gives them."""

    executor: Executor | None = None
    workers: int | None = None
    same_solver: bool = False
