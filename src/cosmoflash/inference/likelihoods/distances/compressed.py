"""The numbers to which galaxy surveys compress their clustering: distances over the sound horizon, and fσ8."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.errors import InputError, MissingParameterError
from cosmoflash.core.portable import NUMPY, Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.requests import Prediction
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.observables.distortion import named_fiducial
from cosmoflash.observables.expansion import HUBBLE_LENGTH

_LIGHT = 100 * HUBBLE_LENGTH  # in km/s


class Quantity(NamedTuple):
    """A product of powers of D_M, D_H, the sound horizon, fσ8, z, 1 + z and the speed of light.

    A ``relative`` one is divided by its value in a fiducial cosmology.
    """

    legend: str
    across: float = 0
    along: float = 0
    rdrag: float = 0
    growth: float = 0
    z: float = 0
    expansion: float = 0
    light: float = 0
    relative: bool = False


QUANTITIES = {
    "DM_over_rs": Quantity("$D_M$", 1, 0, -1),
    "DH_over_rs": Quantity("$D_H$", 0, 1, -1),
    "DV_over_rs": Quantity("$D_V$", 2 / 3, 1 / 3, -1, z=1 / 3),
    "DA_over_rs": Quantity("$D_A$", 1, 0, -1, expansion=-1),
    "rs_over_DV": Quantity("", -2 / 3, -1 / 3, 1, z=-1 / 3),
    "Hz_rs": Quantity("", 0, -1, 1, light=1),
    "F_AP": Quantity("", 1, -1),
    "f_sigma8": Quantity("", growth=1),
    "qpar": Quantity(r"$q_\parallel$", 0, 1, -1, relative=True),
    "qper": Quantity(r"$q_\perp$", 1, 0, -1, relative=True),
    "qiso": Quantity(r"$q_\mathrm{iso}$", 2 / 3, 1 / 3, -1, relative=True),
    "qap": Quantity(r"$q_\mathrm{AP}$", -1, 1, relative=True),
}
"""Under Cobaya's names, and DESI's for the dilations."""
_SPELLINGS = {name.lower().replace("rs", ruler): name for name in QUANTITIES for ruler in ("rs", "rd")}
_SPELLINGS |= {"fsigma8": "f_sigma8", "qperp": "qper"}


def quantity_named(word: str) -> str | None:
    """Return the quantity that a word names, in any letter case and with rd for rs."""
    return _SPELLINGS.get(word.lower())


def panel_of(name: str) -> str:
    """Return what a plot of this quantity shows."""
    return "dilation" if QUANTITIES[name].relative else "distance" if QUANTITIES[name].legend else name


def compressed_model(supplier: Supplier, z: Floats, names: Sequence[str], fiducial: Any = None) -> Prediction:
    """Return the model of some quantities, each at its own redshift."""
    across, along, ruler, growth, of_z, expansion, light, relative = np.array(
        [QUANTITIES[name][1:] for name in names]
    ).T
    distinct, place = np.unique(z, return_inverse=True)
    spread = np.eye(len(distinct))[:, place]
    exponents = np.vstack(
        [spread * across, -spread * along, *[spread * growth] * int(growth.any()), *[ruler] * int(ruler.any())]
    )

    def unscaled(found: Mapping[str, Array], xp: Any = JAX) -> Array:
        if ruler.any() and "rdrag" not in found:
            raise MissingParameterError("missing parameter: hrdrag.", ("hrdrag",))
        factors = [found["transverse_distance"], found["hubble"] / _LIGHT]
        factors += [found["fsigma8"]] if growth.any() else []
        factors += [found["rdrag"]] if ruler.any() else []
        return xp.exp(xp.matmul(xp.library.log(xp.library.hstack(factors)), exponents))

    scale = z**of_z * (1 + z) ** expansion * _LIGHT**light
    if relative.any():
        if not isinstance(point := named_fiducial(fiducial), Mapping):
            raise InputError(
                f"{names[relative.argmax()]} needs a fiducial with a sound horizon: DESI, or H0, ombh2 and omch2."
            )
        try:
            found = supplier.emulators["background"](point, z=distinct, growth=False)
        except InputError as error:
            raise type(error)(f"in the fiducial cosmology: {error}") from None
        scale = np.where(relative, 1 / unscaled({**found, "fsigma8": np.ones(len(distinct))}, NUMPY), scale)
    background = supplier.background(distinct, growth=bool(growth.any()))

    def model(cosmology: Cosmology) -> Array:
        return unscaled(background(cosmology)) * scale

    return model
