"""How to sample, and what every method returns."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.readers.documents import Section

Method = Literal["hmc-jumps", "nested", "nuts", "mclmc", "mclmc-unadjusted", "pathfinder"]
Progress = Callable[[str, int, int], None]
"""Takes the stage, its work done so far, and its work planned."""
MAX_DRAWS = 10**7
_IGNORED = {"pathfinder": {"warmup", "acceptance", "min_ess"}, "nested": {"warmup", "acceptance", "draws", "start"}}


class Sampler(Section):
    """How to sample.

    Attributes
    ----------
    method
        By default ``hmc-jumps``, and ``nested`` if that fails.
    draws
        For each chain. By default, as many as bring R-hat under 1.01 and the effective samples to ``min_ess``.
    warmup
        Draws of each walker or chain before any is kept. By default 100 for ``hmc-jumps``, and otherwise 300.
    start
        Where the chains come from: the Gaussians at the modes, or Pathfinder.
    evidence
        Whether to compute ln Z. ``nested`` always does.
    """

    method: Method | None = None
    chains: int = Field(4, ge=2, le=4096)
    draws: int | None = Field(None, ge=10, le=10**6)
    min_ess: float = Field(1000, gt=0)
    warmup: int | None = Field(None, ge=50, le=10**5)
    acceptance: float | None = Field(None, gt=0, lt=1)
    start: Literal["laplace", "pathfinder"] = "laplace"
    evidence: bool = False
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if max(self.chains * max(self.draws or 0, self.warmup or 0), 10 * self.min_ess) > MAX_DRAWS:
            raise ValueError(f"chains times draws is over the limit of {MAX_DRAWS:,}")
        return self

    @property
    def changed(self) -> set[str]:
        """The settings that are not at their defaults."""
        return {name for name, value in self if value != Sampler.model_fields[name].default}

    def idle_with(self, method: str | None) -> set[str]:
        """Return the changed settings that a method ignores."""
        return self.changed & _IGNORED.get(method or "", set())

    def require_effects(self) -> None:
        """Refuse a setting that the method would ignore."""
        if idle := self.idle_with(self.method):
            raise InputError(f"the sampler's {', '.join(sorted(idle))} has no effect with the method {self.method}.")
        if self.changed >= {"draws", "min_ess"}:
            raise InputError("the sampler's min_ess has no effect if draws is given; give only one of them.")


class Sampled(NamedTuple):
    """Draws in the coordinates of `Space`, shape ``(chains, draws, parameters)``, and facts for the summary."""

    position: Floats
    facts: dict[str, Any]
