"""The multipoles and wavenumbers that a data set keeps."""

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.portable import Floats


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
