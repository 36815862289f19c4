"""CLASS (Blas, Lesgourgues & Tram 2011, arXiv:1104.2933), with the same outputs as the CAMB solvers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from classy import Class

from cosmoflash.core.portable import Floats
from cosmoflash.observables.multipoles import SPECTRA, from_ell_factor
from cosmoflash.parameters import DEFAULTS, NEUTRINO_COUNT, names_in
from cosmoflash.training.solvers.grids import cmb_multipoles, matter_wavenumbers

_ONE_MASSIVE = 1.0132  # its share of N_eff, at CLASS's default temperature


@contextmanager
def _computed(point: Mapping[str, float], settings: Mapping[str, Any]) -> Iterator[Any]:
    """Run CLASS. A name that this package does not know goes to it unchanged."""
    values: dict[str, Any] = {names_in("class", name)[0]: value for name, value in point.items()}
    mnu, w, wa, nnu, count = (values.pop(name, DEFAULTS[name]) for name in ("mnu", "w", "wa", "nnu", NEUTRINO_COUNT))
    massive = {"N_ncdm": 1, "deg_ncdm": count, "m_ncdm": mnu / count, "N_ur": nnu - count * _ONE_MASSIVE}
    values |= massive if mnu > 0 else {"N_ur": nnu}
    values |= {"Omega_Lambda": 0, "w0_fld": w, "wa_fld": wa} if (w, wa) != (-1, 0) else {}
    if values.get("r"):
        values["modes"] = "s,t"
    run = Class()
    run.set(values | dict(settings))
    try:
        run.compute()
        yield run
    finally:
        run.struct_cleanup()


def cmb(slow: Mapping[str, float], fast: Mapping[str, Floats], *, lmax: int, **settings: Any) -> dict[str, Floats]:
    """Return the lensed ℓ(ℓ+1)C_ℓ/2π in µK², and [ℓ(ℓ+1)]²C_ℓ/2π of the lensing potential."""
    ell, (factor, extra) = cmb_multipoles(lmax), from_ell_factor(lmax)
    with _computed(
        slow,
        {"output": "tCl,pCl,lCl", "lensing": "yes", "non_linear": "hmcode", "l_max_scalars": lmax + 1000} | settings,
    ) as run:
        raw = run.lensed_cl(lmax)
        units = dict.fromkeys(SPECTRA[:4], (1e6 * run.T_cmb()) ** 2) | {"pp": 1 / extra[ell]}
    return {name: (raw[name][ell] * units[name] / factor[ell])[None] for name in SPECTRA} | {"ell": ell.astype(float)}


def matter(slow: Mapping[str, float], fast: Mapping[str, Floats], **settings: Any) -> dict[str, Floats]:
    """Return the four kinds of P(k) in (Mpc/h)³. Only ``z`` may be fast."""
    point: dict[str, Any] = {**slow, **fast}
    k = matter_wavenumbers()
    z, h = np.atleast_1d(point.pop("z")), slow["H0"] / 100
    spectra: dict[str, Floats] = {}
    for kind, version in (("halofit", {}), ("hmcode", {"hmcode_version": "2020"})):
        with _computed(
            point,
            {"output": "mPk", "non_linear": kind, "P_k_max_h/Mpc": 50, "z_max_pk": z.max() + 0.1} | version | settings,
        ) as run:
            methods = {
                kind: run.pk,
                "linear": run.pk_lin,
                "linear_cb": run.pk_cb_lin if point.get("mnu", 1) > 0 else run.pk_lin,
            }
            spectra |= {name: h**3 * np.vectorize(method)(k * h, z[:, None]) for name, method in methods.items()}
    return spectra | {"k": k}
