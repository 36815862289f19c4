"""Priors, and the change of variables that takes a bounded parameter onto the whole line."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator
from scipy.special import expit, ndtr, ndtri

from cosmoflash.core.portable import NUMPY, Array, Floats, Namespace
from cosmoflash.core.prepared import namespace_of
from cosmoflash.readers.documents import Section

End = Annotated[float, Field(allow_inf_nan=True)]
UNIT_SPREAD = 0.35
"""About the standard deviation of any prior alone, in the coordinates of `Space`."""
_FORMS = "one of {uniform: [low, high]}, {normal: [mean, σ]} and {log_uniform: [low, high]}"
_FAR = 10.0  # standard deviations, at which a normal prior with one bound gets its other one


class Prior(Section):
    """One of ``uniform``, ``normal`` and ``log_uniform``. ``normal`` with ``uniform`` is a truncated normal."""

    uniform: tuple[End, End] | None = None
    normal: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None

    @model_validator(mode="before")
    @classmethod
    def _named(cls, given: Any) -> Any:
        if not isinstance(given, dict | Prior):
            raise ValueError(f"{given!r:.40} is no prior; give a number to fix a parameter, or {_FORMS}")
        return given

    @model_validator(mode="after")
    def _proper(self) -> Self:
        if not (self.uniform or self.normal or self.log_uniform) or (
            self.log_uniform and (self.uniform or self.normal)
        ):
            raise ValueError(f"a prior is {_FORMS}")
        if not self.bounds[0] < self.bounds[1] or (self.log_uniform and self.bounds[0] <= 0):
            raise ValueError("the bounds must increase, and be positive for log_uniform")
        if self.normal and self.normal[1] <= 0:
            raise ValueError("σ must be positive")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest values allowed."""
        return self.uniform or self.log_uniform or (-math.inf, math.inf)

    def within(self, low: float, high: float) -> Prior:
        """Return this prior cut to an interval."""
        ends = max(low, self.bounds[0]), min(high, self.bounds[1])
        return self.model_copy(update={"log_uniform" if self.log_uniform else "uniform": ends})

    def log_factor(self, value: Array) -> Array:
        """Return the log density up to a constant, and −inf beyond the bounds."""
        shape = (
            -0.5 * ((value - self.normal[0]) / self.normal[1]) ** 2
            if self.normal
            else -jnp.log(value)
            if self.log_uniform
            else 0.0
        )
        return jnp.where((self.bounds[0] <= value) & (value <= self.bounds[1]), shape, -jnp.inf)

    def document(self) -> dict[str, list[float | None]]:
        """Return the prior as JSON data, in which an end without a bound is None."""
        kinds = self.model_dump(exclude_none=True)
        return {kind: [value if math.isfinite(value) else None for value in pair] for kind, pair in kinds.items()}

    def __str__(self) -> str:
        """Spell the prior as an analysis file does."""
        return described(self.document())


def described(entry: Any) -> str:
    """Spell a prior's `Prior.document` as an analysis file does; or a fixed value, or the name in a tie."""
    if not isinstance(entry, dict):
        return f"= {entry if isinstance(entry, str) else format(entry, 'g')}"
    return ", ".join(
        f"{kind} [{-math.inf if low is None else low:g}, {math.inf if high is None else high:g}]"
        for kind, (low, high) in entry.items()
    )


def uniform(low: float, high: float) -> Prior:
    """Return a flat prior."""
    return Prior(uniform=(low, high))


def normal(mean: float, sigma: float, *, low: float = -math.inf, high: float = math.inf) -> Prior:
    """Return a Gaussian prior, truncated if there are bounds."""
    return Prior(normal=(mean, sigma), uniform=(low, high) if math.isfinite(low) or math.isfinite(high) else None)


def log_uniform(low: float, high: float) -> Prior:
    """Return a prior that is flat in the logarithm."""
    return Prior(log_uniform=(low, high))


def _no_flag(given: Any) -> Any:
    return Prior.model_validate(given) if isinstance(given, bool) else given


PriorOrValue = Prior | Annotated[float, BeforeValidator(_no_flag)]
"""A prior, or a number at which a parameter is fixed."""


class Bends(NamedTuple):
    """The map from u to the share of each prior's range. ``bounded`` is false where the two are the same."""

    softness: Floats
    bounded: NDArray[np.bool_]

    def of(self, columns: Any) -> Bends:
        """Return the map of some parameters."""
        return Bends(self.softness[columns], self.bounded[columns])

    def share(self, xp: Namespace, u: Array) -> tuple[Array, Array]:
        """Return the share, and the logarithm of its slope."""
        under, over = (xp.library.logaddexp(0, beyond / self.softness) * self.bounded for beyond in (-u, u - 1))
        slope = self.bounded * xp.library.log1p(-xp.exp(-1 / self.softness)) - under - over
        return u + self.softness * (under - over), slope

    def coordinate(self, share: Floats, margin: Any = 1e-14) -> Floats:
        """Return u. The bend goes no further for a share that is within ``margin`` of an end, or beyond it."""
        under, over = np.log(-np.expm1(-np.maximum([share, 1 - share], margin) / self.softness))
        return np.asarray(share + self.bounded * self.softness * (under - over))


class Space:
    """Independent priors on a vector x, and coordinates u without bounds.

    A bounded parameter is linear in u from 0 to 1, but for a bend of width ``softness`` at each end. With a bend
    narrower than the posterior, a Gaussian posterior stays Gaussian, which a logit would not allow.
    """

    def __init__(self, priors: Sequence[Prior]) -> None:
        self.logarithmic = np.array([bool(prior.log_uniform) for prior in priors])
        self.mean, sigma = np.array([prior.normal or (0, np.inf) for prior in priors], float).T
        self.precision = 1 / sigma
        self.ends = np.array([prior.bounds for prior in priors], float).T
        self.bounded = np.isfinite(self.ends).any(axis=0)
        inner = np.clip(self.mean, *self.ends)
        low = np.maximum(self.ends[0], inner - _FAR * sigma)
        high = np.minimum(self.ends[1], inner + _FAR * sigma)
        low, high = np.where(self.logarithmic, np.log(np.where(self.logarithmic, [low, high], 1)), [low, high])
        self.start = np.where(self.bounded, low, self.mean)
        self.span = np.where(self.bounded, high - low, sigma / UNIT_SPREAD)
        self._quantiles = ndtr((np.array([low, high]) - self.mean) * self.precision)
        with np.errstate(divide="ignore", invalid="ignore"):
            mass = np.where(
                np.isfinite(sigma), math.sqrt(2 * math.pi) * sigma * np.ptp(self._quantiles, axis=0), self.span
            )
        self.log_mass = float(np.log(mass).sum())
        """The logarithm of the integral of the priors before they are normalised."""

    def log_prior(self, x: Array) -> Array:
        """Return the normalised log density inside the bounds. x may have leading axes."""
        value = -0.5 * (((x - self.mean) * self.precision) ** 2).sum(axis=-1) - self.log_mass
        logs = namespace_of(x).log(x[..., self.logarithmic]).sum(axis=-1) if self.logarithmic.any() else 0.0
        return value - logs

    def inside(self, x: Array) -> Array:
        """Return whether x obeys every bound."""
        return jnp.all((self.ends[0] <= x) & (x <= self.ends[1]))

    def constrain(self, xp: Namespace, u: Array, softness: Floats) -> tuple[Array, Array]:
        """Return x, and ln |dx/du|."""
        lib = xp.library
        share, slope = Bends(softness, self.bounded).share(xp, u)
        x, jacobian = self.start + self.span * share, (np.log(self.span) + slope).sum(axis=-1)
        if self.logarithmic.any():
            return lib.where(self.logarithmic, xp.exp(x * self.logarithmic), x), jacobian + (x * self.logarithmic).sum(
                axis=-1
            )
        return x, jacobian

    def pull_back(self, u: Floats, softness: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """Return a gradient by x as one by u, and the gradient of ln |dx/du|."""
        under, over = (expit(beyond / softness) * self.bounded for beyond in (-u, u - 1))
        rate = self.span * (1 - under - over)
        scale = np.where(self.logarithmic, self.constrain(NUMPY, u, softness)[0], 1) if self.logarithmic.any() else 1
        return gradient * rate * scale, (under - over) / softness + rate * self.logarithmic

    def flattened(self, x: Floats) -> Floats:
        """Return x, with the logarithm of each parameter whose prior is flat in that."""
        return np.where(self.logarithmic, np.log(np.where(self.logarithmic, x, 1)), x)

    def unconstrain(self, x: Floats, softness: Floats) -> Floats:
        """Return u."""
        return Bends(softness, self.bounded).coordinate((self.flattened(x) - self.start) / self.span)

    def from_unit_cube(self, unit: Floats) -> Floats:
        """Return the quantiles of the priors."""
        with np.errstate(divide="ignore", invalid="ignore"):
            gaussian = self.mean + ndtri(self._quantiles[0] + unit * np.ptp(self._quantiles, axis=0)) / self.precision
        x = np.where(self.precision > 0, gaussian, self.start + self.span * unit)
        return np.where(self.logarithmic, np.exp(x * self.logarithmic), x)
