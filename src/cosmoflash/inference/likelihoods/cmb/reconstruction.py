"""How the band powers of a lensing reconstruction respond to the spectra that were assumed in making it.

A response maps each spectrum, as ℓ(ℓ+1)C_ℓ/2π from ℓ = 0 or as ``pp``, to the change in each band.
"""

from collections.abc import Mapping

import numpy as np

from cosmoflash.core.portable import Floats
from cosmoflash.inference.likelihoods.cmb.act import candl_array, candl_window
from cosmoflash.observables.multipoles import SPECTRA, from_ell_factor
from cosmoflash.readers.arrays import read_array
from cosmoflash.readers.folder import data_file
from cosmoflash.readers.prepared_data import prepared_once

KAPPA = np.pi / 2
"""C_L^κκ over ``pp``."""
ACT = "data/ACT_DR6_Lens_v1"
PLANCK_2018 = "planck2018_lensing/smicadx12_Dec5_ftl_mv2_ndclpp_p_teb_consext8"
PLANCK_PR4 = "planck_pr4_lensing/pp_consext8_npipe_smicaed_TiPi_jTP_pre30T_kfilt_rdn0cov_PS1"
Response = Mapping[str, Floats]


def planck_windows(folder: str) -> dict[str, Floats]:
    """Return the nine windows in one of Planck's folders, which act on ``pp`` alone or on four spectra."""
    tables = [read_array(data_file(f"{folder}/window{band}.dat")) for band in range(1, 10)]
    full = np.zeros((tables[0].shape[1] - 1, len(tables), 2501))
    for band, table in enumerate(tables):
        full[:, band, table[:, 0].astype(int)] = table[:, 1:].T
    windows = dict(zip(("tt", "ee", "te", "pp")[-len(full) :], full, strict=True))
    return {name: windows[name] for name in SPECTRA if name in windows}


def act_fiducial() -> dict[str, Floats]:
    """Return the spectra that ACT assumed, to ℓ = 3000."""
    _, *primary, _, convergence = np.pad(
        candl_array("tests/ACT_DR6_Lens_and_CMB_test_spec.txt")[:2999].T, ((0, 0), (2, 0))
    )
    return dict(zip(SPECTRA, (*primary, convergence / KAPPA), strict=True))


def act_response() -> Response:
    """Return that of ACT's ten baseline bands of C_L^κκ: the N1 bias, and the normalisation (arXiv:2304.05202)."""
    n1_files = [data_file(f"candl/{ACT}/lens_delta_windows_phicmb/window_{band}.txt") for band in range(10)]
    derivatives = {name: data_file(f"candl/{ACT}/dAL_dC_{name.upper()}.fits") for name in SPECTRA[:4]}

    def prepare() -> Response:
        from astropy.io import fits

        n1 = np.pad(np.array([read_array(file)[:, 1:] for file in n1_files]), ((0, 0), (2, 0), (0, 0)))
        response = dict(zip(SPECTRA, np.moveaxis(n1, -1, 0) * [[[1]], [[1]], [[1]], [[1]], [[KAPPA]]], strict=True))
        relative = KAPPA * act_fiducial()["pp"][2:] / candl_array(f"{ACT}/fAL.txt")[:2999]
        binned = -2 * candl_window(ACT, "kk")[:, 2:3001] * relative
        for name, file in derivatives.items():  # rows and columns start at 2
            change = binned @ fits.getdata(file)[:2999, :2999]
            response[name][:, 2:3001] += change * from_ell_factor(3000)[0][2:]
        return {name: window[:, :3001] for name, window in response.items()}

    return prepared_once("act-lensing-response", [*n1_files, *derivatives.values()], prepare)


def pr4_response() -> Response:
    """Return that of Planck's nine bands of C_L^κκ, from the PR4 lensing likelihood."""
    return {name: KAPPA * window for name, window in planck_windows(f"{PLANCK_PR4}_lens_delta_window").items()}
