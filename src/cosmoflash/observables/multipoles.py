"""The last step of every CMB emulator, a linear map from a few hundred coefficients to each multipole."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cosmoflash.core.portable import Array, Band, Floats
from cosmoflash.core.prepared import Prepared
from cosmoflash.core.route import Finish

SPECTRA = ("tt", "te", "ee", "bb", "pp")


class LinearForm(NamedTuple):
    """Spectra as a constant linear map of a few coefficients, so that windows can be folded into it once.

    Attributes
    ----------
    coefficients
        Returns shape ``(spectra, n)``. A higher ``lmax`` adds columns, and leaves these as they are.
    matrix, offset
        Spectrum ``s`` is ``coefficients[s] @ matrix[s] + offset[s]``: ℓ(ℓ+1)C_ℓ/2π, or [ℓ(ℓ+1)]²C_ℓ/2π for ``pp``,
        at ℓ = 0 to ``lmax``.
    """

    coefficients: Prepared
    matrix: Floats
    offset: Floats


def from_ell_factor(lmax: int) -> tuple[Floats, Floats]:
    """Return what turns ℓ(ℓ+1)C_ℓ/2π into C_ℓ, and the further factor for ``pp``."""
    ell = np.arange(lmax + 1.0)
    extra = (ell >= 2) / np.maximum(ell * (ell + 1), 1)
    return 2 * np.pi * extra, extra


def final_step(matrix: Band, spectra: Sequence[str], wanted: Sequence[str], *, ell_factor: bool) -> tuple[Band, Finish]:
    """Return the map to the convention asked for, and the function that picks the ``wanted`` of its rows by name."""
    ell = np.arange(len(matrix.first))
    factor, extra = from_ell_factor(ell[-1])
    rescale_pp = "pp" in wanted and not ell_factor
    places = [(name, spectra.index(name)) for name in wanted]

    def finish(values: Array, absent: frozenset[str]) -> dict[str, Array]:
        result = {name: values[row] if values.ndim == 2 else values[..., row, :] for name, row in places}
        if rescale_pp:
            result["pp"] *= extra
        result["ell"] = ell.copy()
        return result

    if not ell_factor:
        matrix = matrix._replace(values=(matrix.values * factor[:, None]).astype(matrix.values.dtype))
    return matrix, finish
