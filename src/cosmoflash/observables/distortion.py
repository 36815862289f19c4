"""The Alcock–Paczynski effect, and the projection of P(k, µ) onto multipoles."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.parameters import Limit, Parameter
from cosmoflash.core.portable import Array, Floats, Namespace, elementwise, jitable
from cosmoflash.observables import expansion, options
from cosmoflash.observables.expansion import BackgroundModel, Densities
from cosmoflash.observables.physical import Physical
from cosmoflash.parameters import H0

SCALINGS = [Parameter(name, 0.7, 1.4, default=1.0) for name in ("apar", "aperp")]
"""Further dilations, which multiply those that the fiducial cosmology implies."""
MAX_ANISOTROPY = Limit("aperp/apar", 0.6, 1.6, "choose a fiducial cosmology nearer to this one")
FIDUCIALS = {"DESI": {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12, "mnu": 0.06, "nnu": 3.046}}
"""That of DESI's catalogues (arXiv:2404.03000)."""


class Geometry(NamedTuple):
    """Where multipoles are wanted.

    Attributes
    ----------
    epochs
        Rows of z and the fiducial E(z) and D_M(z)/z in Mpc/h.
    mu2, legendre
        The squares of the positive Gauss–Legendre nodes, and the map from values there to ℓ = 0, 2, 4.
    """

    k: Floats
    ones: Floats
    lowest: float
    highest: float
    epochs: Floats
    distorted: bool
    mu2: Floats
    legendre: Floats


def gauss_angles(count: int) -> tuple[Floats, Floats]:
    """Return the positive half of the rule with ``2 * count`` nodes, and its map to ℓ = 0, 2, 4."""
    nodes, weights = expansion.gauss(2 * count)
    mu, weights = 2 * nodes[count:] - 1, 2 * weights[count:]
    return mu, weights * np.array([mu**0, 5 * (3 * mu**2 - 1) / 2, 9 * (35 * mu**4 - 30 * mu**2 + 3) / 8])


def omegam_epochs(omegam: float, z: Floats) -> Floats:
    """Return rows of z, E(z) and D_M(z)/z in Mpc/h, in flat ΛCDM without radiation."""
    nodes, weights = expansion.gauss(24)
    rates = np.sqrt(omegam * (1 + np.outer(z, np.append(nodes, 1))) ** 3 + 1 - omegam)
    return np.c_[z, rates[:, -1], expansion.HUBBLE_LENGTH / rates[:, :-1] @ weights]


def named_fiducial(fiducial: Any) -> Any:
    """Return the parameters of a fiducial cosmology that is given by name, and any other as it is."""
    if isinstance(fiducial, str) and fiducial.upper() not in FIDUCIALS:
        raise InputError(f"fiducial must be one Ω_m, a mapping of parameters, DESI or None, not {fiducial!r:.40}.")
    return FIDUCIALS[fiducial.upper()] if isinstance(fiducial, str) else fiducial


def fiducial_epochs(background: Any, fiducial: Any, z: Floats) -> Floats:
    """Return rows of z, E(z) and D_M(z)/z in Mpc/h."""
    if isinstance(fiducial := named_fiducial(fiducial), Mapping):
        try:
            found = background(fiducial, z=np.maximum(z, 1e-9), growth=False)
        except InputError as error:
            raise type(error)(f"in the fiducial cosmology: {error}") from None
        if np.ndim(found["H0"]):
            raise InputError("fiducial must be one cosmology, not a batch.")
        return np.c_[
            z, found["hubble"] / found["H0"], found["transverse_distance"] * found["H0"] / 100 / np.maximum(z, 1e-9)
        ]
    omegam = options.axis("fiducial", 1.0 if fiducial is None else fiducial, 0.05, 1.0)
    if omegam.ndim:
        raise InputError("fiducial must be one Ω_m, a mapping of parameters, DESI or None.")
    return omegam_epochs(float(omegam), z)


def geometry(emulator: Physical, k: Floats, z: Floats, fiducial: Any, angles: int) -> Geometry:
    """Return the constants for these wavenumbers and redshifts."""
    mu, legendre = gauss_angles(angles)
    epochs = fiducial_epochs(emulator.background, fiducial, z.ravel())
    return Geometry(
        k.ravel(), np.ones(k.size), float(k.min()), float(k.max()), epochs, fiducial is not None, mu**2, legendre
    )


def reach_limits(low: float, high: float) -> tuple[Limit, ...]:
    """Return the limits on the last three values that `true_coordinates` derives."""
    advice = "the Alcock–Paczynski effect carries k beyond the table, so ask for a narrower range of k"
    limits = (Limit(f"the {end} true k", low, high * (1 + options.ROUNDING), advice) for end in ("lowest", "highest"))
    return *limits, MAX_ANISOTROPY


@jitable
def dilations(
    xp: Namespace, cosmos: BackgroundModel, theta: Array, parts: Densities, epoch: Array
) -> tuple[Array, Array]:
    """Return apar and aperp, with distances in Mpc/h."""
    along = epoch[1] * theta[H0] / expansion.hubble(xp, parts, epoch[0])
    radial = expansion.radial_distance_over_z(xp, cosmos, parts, epoch[0])
    return along, 0.01 * theta[H0] * radial * expansion.transverse_over_radial(xp, parts, epoch[0] * radial) / epoch[2]


@elementwise
def _stretch(xp: Namespace, mu2: Array, apar: Array, aperp: Array) -> Array:
    return xp.sqrt(mu2 / (apar * apar) + (1.0 - mu2) / (aperp * aperp))


@elementwise
def _true_mu2(xp: Namespace, mu2: Array, stretch: Array, apar: Array) -> Array:
    return mu2 / (apar * stretch * apar * stretch)


@jitable
def true_coordinates(xp: Namespace, where: Geometry, apar: Array, aperp: Array) -> tuple[Array, Array, Array]:
    """Return the true k, flat over angles and wavenumbers; the true µ² of each angle; and what must stay in range."""
    stretch = _stretch(xp, where.mu2, apar, aperp)
    least = xp.minimum(stretch[0], stretch[-1])
    most = xp.maximum(stretch[0], stretch[-1])
    reach = xp.array((where.lowest * least, where.highest * most, aperp / apar))
    return xp.outer(stretch, where.k).ravel(), _true_mu2(xp, where.mu2, stretch, apar), reach


@jitable
def project(xp: Namespace, where: Geometry, rows: Array) -> Array:
    """Return ℓ = 0, 2, 4 of flat rows of P(k, µ), flat again."""
    return xp.matmul(where.legendre, rows.reshape((-1, len(where.mu2), len(where.k)))).ravel()
