"""What is seen in projection: galaxies' shapes, galaxies' positions, and the lensing of the CMB."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.numbers import as_numbers
from cosmoflash.core.portable import Floats
from cosmoflash.observables import options
from cosmoflash.observables.inputs import CLEFT_BIAS, HEFT_BIAS

MAX_REDSHIFTS = 10**5
HIGHEST_Z = 20.0
BIAS = {"linear": ("b",), "cleft": CLEFT_BIAS, "heft": HEFT_BIAS}
_NEGLIGIBLE = 1e-7  # of the galaxies, beyond the last redshift that counts


@dataclass(frozen=True, eq=False)
class Galaxies:
    """A sample with a redshift distribution, in any normalisation.

    dN/dz is linear between its points and zero beyond them, and a repeated z is a step. Without ``shifts`` it has no
    parameter ``dz``, and is quicker to prepare.
    """

    z: Any
    dndz: Any
    _: KW_ONLY
    shifts: bool = True

    def __post_init__(self) -> None:
        """Put the distribution in order, and normalise it."""
        z, dndz = options.axis("z", self.z, 0, 1e3).ravel(), as_numbers("dndz", self.dndz)
        if dndz.shape != z.shape or not 2 <= len(z) <= MAX_REDSHIFTS or not np.isfinite(dndz).all():
            raise InputError(f"z and dndz must be equally long lists of 2 to {MAX_REDSHIFTS:,} finite numbers.")
        if (np.diff(z) <= 0).all():
            z, dndz = z[::-1], dndz[::-1]
        elif (np.diff(z) < 0).any() and len(np.unique(z)) < len(z):
            raise InputError("z of dN/dz may repeat a value, for a step, only if it is in order.")
        order = np.argsort(z, kind="stable")
        z, dndz = z[order], dndz[order]
        if not (total := np.trapezoid(dndz, z)) > 0:
            raise InputError("dndz must have a positive total, over a range of z.")
        cells = np.diff(z) * (np.abs(dndz[1:]) + np.abs(dndz[:-1])) / 2
        count = 1 + int((cells[::-1].cumsum() > _NEGLIGIBLE * total).sum())
        if z[count - 1] > HIGHEST_Z:
            raise InputError(f"dN/dz reaches z = {z[count - 1]:g}, beyond the limit of {HIGHEST_Z:g}.")
        object.__setattr__(self, "z", z[:count])
        object.__setattr__(self, "dndz", dndz[:count] / total)

    def density(self, z: Floats) -> Floats:
        """Return the normalised dN/dz."""
        return np.asarray(np.interp(z, self.z, self.dndz, left=0, right=0))


@dataclass(frozen=True, eq=False)
class Source(Galaxies):
    """Galaxies whose shapes are measured.

    Their parameters are the shift ``dz``, as in n(z − dz); the shear calibration ``m``; and the amplitude ``A_IA`` and
    the power ``eta_IA`` of (1 + z)/1.62 in non-linear alignments (Bridle & King 2007, arXiv:0705.0166).
    """

    spin: ClassVar[int] = 2

    @property
    def defaults(self) -> dict[str, float]:
        """Each parameter's value if it is left out."""
        return dict.fromkeys(("dz",) * self.shifts + ("m", "A_IA", "eta_IA"), 0.0)


@dataclass(frozen=True, eq=False)
class Lens(Galaxies):
    """Galaxies whose positions are measured, with no shot noise and no redshift-space distortions.

    Their parameters are the shift ``dz``; the slope ``s_mag`` of their number counts, so that magnification goes as
    5 s_mag − 2; and their bias.

    Attributes
    ----------
    bias
        ``linear``, with the one parameter ``b`` on the matter spectrum; or ``cleft`` or ``heft``, with that model's.
    z_eff
        Take P_gg and P_gm of those two at this one redshift, or with ``"mean"`` at the mean weighted by (dN/dz)² H/χ².
        By default they evolve across the distribution, at fixed bias.
    """

    spin: ClassVar[int] = 0
    _: KW_ONLY
    bias: str = "linear"
    z_eff: float | str | None = None

    def __post_init__(self) -> None:
        """Check the choices."""
        super().__post_init__()
        options.choice("bias", self.bias, tuple(BIAS))
        if isinstance(self.z_eff, str):
            options.choice("z_eff", self.z_eff, ("mean",))
        if self.z_eff is not None and self.bias == "linear":
            raise InputError("z_eff has no effect with linear bias.")

    @property
    def defaults(self) -> dict[str, float]:
        """Each parameter's value if it is left out."""
        bias = dict.fromkeys(BIAS[self.bias], float(self.bias == "linear"))
        return dict.fromkeys(("dz",) * self.shifts, 0.0) | {"s_mag": 0.4} | bias


@dataclass(frozen=True, eq=False)
class CMBLensing:
    """The convergence κ of the CMB."""

    spin: ClassVar[int] = 0
    defaults: ClassVar[dict[str, float]] = {}


type Tracer = Source | Lens | CMBLensing


def defaults_of(tracers: Mapping[str, Tracer], measured: Mapping[Any, Any]) -> dict[str, float]:
    """Return the parameters of the tracers that some statistics name, as in ``dz_far``, with their defaults."""
    used = {name for pair in measured.values() for name in pair[:2]}
    return {f"{own}_{name}": value for name in tracers if name in used for own, value in tracers[name].defaults.items()}


def leg_factor(tracer: Tracer, ell: Floats) -> Floats:
    """Return what angular derivatives on the sphere make of a tracer's flat-sky spectrum."""
    if isinstance(tracer, Source):
        return np.asarray(np.sqrt(np.maximum((ell - 1) * ell * (ell + 1) * (ell + 2), 0)) / (ell + 0.5) ** 2)
    return ell * (ell + 1) / (ell + 0.5) ** 2 if isinstance(tracer, CMBLensing) else np.ones_like(ell)
