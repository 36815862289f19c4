"""The multipoles and wavenumbers that a data set keeps, and a derivative on its redshifts."""

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline

from cosmoflash.core.portable import Floats
from cosmoflash.observables.departure import GROWTH_REDSHIFTS


def growth_rate(sigma8_cb: Floats) -> Floats:
    """Return d ln σ8,cb / d ln a at the first of the `GROWTH_REDSHIFTS`."""
    log_a = np.log1p(GROWTH_REDSHIFTS[: len(sigma8_cb)])
    return np.asarray(-make_interp_spline(log_a, np.log(sigma8_cb), k=4)(log_a, 1))


def cmb_multipoles(lmax: int) -> NDArray[np.int64]:
    """Return the multipoles that a training set keeps."""
    ell = np.r_[2:100, 100:5000:10, 5000:lmax:25]
    return np.append(ell[ell < lmax], lmax)


def matter_wavenumbers(highest: float = 20.0) -> Floats:
    """Return the wavenumbers (h/Mpc) that a training set keeps, dense across the acoustic peaks."""
    k = np.r_[
        np.geomspace(1e-4, 0.03, 70, endpoint=False),
        np.linspace(0.03, 0.45, 140, endpoint=False),
        np.geomspace(0.45, 1, 50, endpoint=False),
        np.geomspace(1, 10, 45, endpoint=False),
        np.geomspace(10, 20, 10),
        np.geomspace(20, 50, 13)[1:],
    ]
    return np.asarray(k[k <= max(highest, 20) * (1 + 1e-9)])
