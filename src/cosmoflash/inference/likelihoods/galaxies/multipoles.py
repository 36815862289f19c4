"""One sample's multipoles, P_ℓ(k) or ξ_ℓ(s), and their model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from pydantic import AfterValidator, Field, model_validator

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Name, Priors, SampleData, Source
from cosmoflash.inference.likelihoods.galaxies.linear_model import merged_priors
from cosmoflash.inference.priors import Prior, PriorOrValue, normal, uniform
from cosmoflash.observables.distortion import named_fiducial
from cosmoflash.observables.inputs import DISTORTIONS, RECON_BIAS, RSD_BIAS
from cosmoflash.observables.projection import ELLS, Projection
from cosmoflash.observables.rsd import LINEAR_TERMS
from cosmoflash.readers.arrays import describe, read_array, read_columns, read_named, require_finite, require_kept_rows
from cosmoflash.readers.documents import Section


def _known(fiducial: Any) -> Any:
    named_fiducial(fiducial)
    return fiducial


Bias = Mapping[str, Array]
_LINEAR = ("alpha", "sn")
_LAGRANGIAN = dict.fromkeys(RSD_BIAS, 0.0) | {"b1": uniform(-0.5, 4), "b2": normal(0, 10), "bs": normal(0, 5)}
_LAGRANGIAN |= {"alpha0": normal(0, 100), "alpha2": normal(0, 100), "sn0": normal(0, 1000), "sn2": normal(0, 5e4)}
_DESI: dict[str, Prior | float] = {
    "b1p": uniform(0, 3),
    "b2p": normal(0, 5),
    "bsp": normal(0, 5),
    "b3p": 0.0,
    "alpha0p": normal(0, 12.5),
}
_DESI |= {"alpha2p": normal(0, 12.5), "alpha4p": 0.0, "sn0p": normal(0, 2), "sn2p": normal(0, 5), "sn4p": 0.0}
DEFAULT_PRIORS: dict[str, Priors] = {
    "lagrangian": _LAGRANGIAN,
    "sigma8": {"b1s8": uniform(0.5, 3)} | {name: prior for name, prior in _LAGRANGIAN.items() if name != "b1"},
    "desi": _DESI,
    "recon": dict.fromkeys(RECON_BIAS, uniform(0, 5)),
}
"""Those of Chen, Vlah & White (2022, arXiv:2110.05530), and for ``desi`` those of DESI DR1 (arXiv:2411.12021)."""
DESI_TRACERS = {"bgs": (0.15, 5.057282), "lrg": (0.15, 6.193880), "elg": (0.10, 3.105295), "qso": (0.03, 5.681097)}
"""DESI DR1's satellite fraction, and velocity dispersion in Mpc/h."""
Fiducial = Annotated[float | dict[str, float] | str | None, AfterValidator(_known)]


class Window(Section):
    """``matrix @ wide_angle`` maps the multipoles ``ells`` at ``k`` to the data. It may end short of their last k."""

    matrix: Source
    k: Source
    ells: tuple[int, ...] = ELLS
    wide_angle: Source = None


def _without_bao(matrix: Floats, columns: int) -> Floats:
    """Return a window without the last rows and columns, if they only pass BAO results through, as DESI's do."""
    extra = matrix.shape[-1] - columns
    if matrix.ndim != 2 or not 0 < extra < len(matrix):
        return matrix
    passes = (
        np.array_equal(matrix[-extra:], np.eye(extra, matrix.shape[1], columns)) and not matrix[:-extra, columns:].any()
    )
    return matrix[:-extra, :columns] if passes else matrix


class Sample(Section):
    """One measurement. ``docs/likelihoods.md`` explains each key."""

    name: Name
    data: Annotated[dict[str, Source] | Source, Field(union_mode="left_to_right")]
    z: float
    fiducial: Fiducial
    ells: tuple[int, ...] = (0, 2)
    space: Literal["k", "s"] = "k"
    model: Literal["rsd", "recon"] = "rsd"
    range: tuple[float, float] | dict[int, tuple[float, float]]
    bin_width: float | None = Field(None, gt=0)
    window: Window | None = None
    tracer: Name | None = None
    basis: Literal["lagrangian", "sigma8", "desi"] = "lagrangian"
    shot_noise: float | None = Field(None, gt=0)
    desi_tracer: Literal["bgs", "lrg", "elg", "qso"] | None = None
    satellite_fraction: float | None = Field(None, ge=0, le=1)
    velocity_dispersion: float | None = Field(None, ge=0, le=50)
    broadband: dict[int, float] = Field(default_factory=dict)
    priors: dict[str, PriorOrValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.basis == "desi" and self.shot_noise is None:
            raise ValueError("the desi basis needs shot_noise, the sample's 1/n̄ in (Mpc/h)³")
        if self.window and (self.bin_width or self.space == "s"):
            raise ValueError("a window does its own binning, and applies to P(k) only")
        if isinstance(self.range, dict) and not self.range.keys() <= set(self.ells):
            raise ValueError("range names a multipole that is not among ells")
        return self

    def nuisances(self) -> tuple[dict[str, Prior | float], set[str]]:
        """Return the priors under their full names, and the names of the linear parameters."""
        defaults = DEFAULT_PRIORS["recon" if self.model == "recon" else self.basis]
        priors = merged_priors({**defaults, **self._distortions}, self.priors, self.tracer or self.name)
        broadband = {name: normal(0, self.broadband[power]) for name, (_, power) in self._broadband().items()}
        return priors | broadband, {name for name in priors if name.startswith(_LINEAR)} | broadband.keys()

    @property
    def _distortions(self) -> Priors:
        """The priors or values of the dilations and the growth rate, where they are not the cosmology's."""
        return {name: prior for name, prior in self.priors.items() if name in DISTORTIONS}

    def _require_ranges(self, emulator: Any) -> None:
        slots = {slot.name: slot for slot in emulator.signature.slots}
        for name, prior in self._distortions.items():
            low, high = prior.bounds if isinstance(prior, Prior) else (prior, prior)
            if low < slots[name].low or high > slots[name].high:
                raise InputError(
                    f"{name} of the sample {self.name} needs a value or bounds within the emulator's range, "
                    f"[{slots[name].low:g}, {slots[name].high:g}]."
                )

    def _columns(self, names: list[str]) -> Floats:
        """Return the columns of one table, or of one source each."""
        if not isinstance(self.data, dict):
            return read_columns(self.data, names, before_cuts=True)
        return read_named(self.data, names, f"the data of {self.name}")

    def _broadband(self) -> dict[str, tuple[int, int]]:
        return {
            f"a{ell}_{power}_{self.name}".replace("-", "m"): (ell, power)
            for ell in self.ells
            for power in self.broadband
        }

    def _require_effects(self) -> None:
        """Refuse a key that this sample's model would ignore."""
        optional = ("basis", "shot_noise", "desi_tracer", "satellite_fraction", "velocity_dispersion")
        changed = [name for name in optional if getattr(self, name) != Sample.model_fields[name].default]
        if self.model == "recon" and "basis" in changed:
            raise InputError(f"the sample {self.name} has the model recon, to which no basis applies.")
        idle = set(changed) - {"basis"}
        if idle and self.basis != "desi":
            raise InputError(f"{', '.join(sorted(idle))} of the sample {self.name} has no effect without basis: desi.")
        if idle >= {"desi_tracer", "satellite_fraction", "velocity_dispersion"}:
            raise InputError(
                f"desi_tracer of the sample {self.name} has no effect, since both of its values are given."
            )
        if self.space == "s" and (
            idle := {name for name, prior in self.priors.items() if name.startswith("sn") and prior != 0}
        ):
            raise InputError(f"{', '.join(sorted(idle))} of the sample {self.name} has no effect on ξ(s).")

    def _projection(self, x: Floats, keep: Floats) -> Projection:
        """Return the map to the data that the cuts keep; ``keep`` has the shape ``(ells, len(x))``."""
        if window := self.window:
            extra = None if window.wide_angle is None else read_array(window.wide_angle, "wide-angle matrix")
            k = read_array(window.k, "window's k", unit="h/Mpc")
            matrix = np.atleast_2d(read_array(window.matrix, "window", before_cuts=True))
            matrix = _without_bao(matrix, len(window.ells) * k.size if extra is None else len(extra))
            rows, rest = divmod(len(matrix), len(self.ells))
            if rest or rows > len(x) or keep[:, rows:].any():
                raise InputError(
                    f"{describe(window.matrix, 'window')} has {len(matrix)} rows, "
                    f"which do not match the data of {self.name} and its cuts."
                )
            kept = require_finite(matrix[keep[:, :rows].ravel()], describe(window.matrix, "window"))
            return Projection.window(kept, k, ells=window.ells, wide_angle=extra)
        used = keep.any(axis=0)
        if self.bin_width:  # x may be a bin's centre or its mean, so the bins are laid from zero
            edges = (np.floor(x[used] / self.bin_width)[:, None] + [0, 1]) * self.bin_width
            if (
                len(np.unique(edges[:, 0])) < len(edges)
                or (np.abs(edges.mean(axis=1) - x[used]) > 0.3 * self.bin_width).any()
            ):
                raise InputError(
                    f"the data of {self.name} do not lie in the middles of bins of width {self.bin_width:g} that start "
                    "from zero."
                )
            full = (
                Projection.bins(edges, ells=self.ells)
                if self.space == "k"
                else Projection.correlation(edges=edges, ells=self.ells)
            )
        else:
            full = (Projection.points if self.space == "k" else Projection.correlation)(x[used], ells=self.ells)
        return full.rows(keep[:, used].ravel())

    def _basis(self, supplier: Supplier) -> Callable[[Cosmology, Bias], tuple[Sequence[Array], Array]]:
        """Return the map to b1, b2, bs and b3, and to the weights of `LINEAR_TERMS` in each linear parameter."""
        same = np.eye(len(LINEAR_TERMS))
        if self.model == "recon":
            return lambda cosmology, sampled: ([sampled["B1"], sampled["F"], 0.0, 0.0], same[:0, :0])
        if self.basis == "lagrangian":
            return lambda cosmology, sampled: ([sampled[name] for name in RSD_BIAS[:4]], same)
        growth = supplier.background(self.z, growth=True)
        share, dispersion = DESI_TRACERS.get(self.desi_tracer or "", (0.15, 5.0))
        share = share if self.satellite_fraction is None else self.satellite_fraction
        dispersion = dispersion if self.velocity_dispersion is None else self.velocity_dispersion

        def convert(cosmology: Cosmology, sampled: Bias) -> tuple[Sequence[Array], Array]:
            found = growth(cosmology)
            today, sigma, f = found["sigma8"], found["sigma8_cb"], sampled.get("f", found["growth_rate"])
            if self.basis == "sigma8":
                return [sampled["b1s8"] / today - 1, *(sampled[name] for name in RSD_BIAS[1:4])], same
            b, noise = sampled["b1p"] / sigma, self.shot_noise or 0.0
            fingers = noise * share * dispersion ** np.array([2, 4])
            counterterms = jnp.array([[b * b, f * b, 0, 0], [0, f * b, f * f, 0], [0, 0, f * b, f * f]])
            bias = [b - 1, sampled["b2p"] / sigma**2, sampled["bsp"] / sigma**2, sampled["b3p"] / sigma**3]
            return bias, block_diag(counterterms, np.diag([noise, *fingers]))

        return convert

    def data_and_model(self, supplier: Supplier) -> SampleData:
        """Read the data, and fold bins, window or Hankel transform into one matrix."""
        self._require_effects()
        symbol = "P" if self.space == "k" else "ξ"
        x, *columns = self._columns([self.space, *(f"{symbol}{ell}" for ell in self.ells)])
        ranges = np.array(
            [self.range.get(ell, (0, 0)) if isinstance(self.range, dict) else self.range for ell in self.ells]
        )
        keep = (ranges[:, :1] < x) & (x < ranges[:, 1:])
        require_kept_rows(x, np.array(columns), keep, describe(self.data, "table"))
        suffix = f"_{self.tracer or self.name}"
        if not keep.any():
            raise InputError(
                f"no {self.space} of the sample {self.name} lies in its range; "
                f"the data run from {np.nanmin(x):g} to {np.nanmax(x):g}."
            )
        emulator = supplier.emulators[self.model]
        self._require_ranges(emulator)
        distorted = self.fiducial is not None or bool(self._distortions.keys() - {"f"})
        sampled = self._projection(x, keep).sampled(emulator.k_range, distorted=distorted)
        options: dict[str, Any] = {"counterterms": "linear"} if self.basis == "desi" and self.model == "rsd" else {}
        options["free"] = tuple((name, name + suffix) for name in self._distortions)
        names = [*DEFAULT_PRIORS["recon" if self.model == "recon" else self.basis], *self._distortions]
        convert = self._basis(supplier)

        def converted(cosmology: Cosmology) -> tuple[Sequence[Array], Array]:
            return convert(
                cosmology, {name: cosmology[name + suffix] for name in names if not name.startswith(_LINEAR)}
            )

        terms = supplier.multipoles(
            self.model,
            sampled,
            self.z,
            lambda cosmology: cosmology.shared(converted)[0],
            fiducial=self.fiducial,
            **options,
        )
        ell_of, x_of = np.repeat(self.ells, len(x)), np.tile(x, len(self.ells))
        broadband = [
            (ell_of[keep.ravel()] == ell) * x_of[keep.ravel()] ** float(power)
            for ell, power in self._broadband().values()
        ]
        # The stochastic terms vanish in a correlation function.
        present = np.array([self.space == "k" or not name.startswith("sn") for name in emulator.linear_terms])

        def model(cosmology: Cosmology) -> Array:
            mix = block_diag(np.eye(1), cosmology.shared(converted)[1] * present)
            return jnp.vstack([JAX.matmul(mix, terms(cosmology)), *broadband])

        inputs = [name + suffix for name in names if not name.startswith(_LINEAR)]
        linear = [*(name + suffix for name in names if name.startswith(_LINEAR)), *self._broadband()]
        labels = np.array([f"{symbol}{ell}" for ell in ell_of])
        return SampleData(
            self.name, np.concatenate(columns), x_of, labels, self.space, keep.ravel(), inputs, linear, model
        )
