"""SPT-3G 2018 TT, TE and EE, with 33 nuisance parameters (Balkenhol et al. 2023, arXiv:2212.05642)."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import jax.numpy as jnp
import numpy as np

from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import DataVector, LikelihoodTerm, Priors
from cosmoflash.inference.likelihoods.cmb.act import PRIMARY, candl_array, candl_window
from cosmoflash.inference.likelihoods.cmb.band_powers import Banded, Bands, stacked
from cosmoflash.inference.likelihoods.gaussian import banded_gram, gram, marginalised, misfit
from cosmoflash.inference.priors import normal, uniform

_FOLDER = "data/SPT3G_2018_TTTEEE_v0"
FREQUENCIES = ("90", "150", "220")
PAIRS = tuple(f"{a}x{b}" for a, b in combinations_with_replacement(FREQUENCIES, 2))
CALIBRATIONS = tuple(f"{field}cal{frequency}" for field in "TE" for frequency in FREQUENCIES)
_FIRST, _SECOND = np.array(list(combinations_with_replacement(range(3), 2)), np.int32).T
_EFFECTIVE_GHZ = {
    "cirrus": (96.6735, 149.9544, 221.9951),
    "dust": (96.7027, 149.9942, 222.0433),
    "cib": (96.745, 150.103, 222.214),
    "tsz": (96.481, 148.949, 219.578),
}
_GALACTIC = (("TT_GalCirrus", "cirrus"), ("TE_PolGalDust", "dust"), ("EE_PolGalDust", "dust"))
_KELVIN_PER_GHZ, _T_CMB = 0.04799243, 2.72548
_ABERRATION = -0.0004826
_SLOPES = np.linspace(-3.1, -1.9, 16)  # of the galactic foregrounds in C_ℓ, whose binned shapes are interpolated
_BEAM_MODES = 1e-7  # of the largest eigenvalue; below it lies the rounding of the published matrix

_POISSON = {
    "TT": (
        (51.3204, 9.442),
        (22.4417, 7.0881),
        (20.7004, 5.9235),
        (15.3455, 4.132),
        (28.3573, 4.1925),
        (75.9719, 14.8624),
    ),
    "EE": (
        (0.040469, 0.012141),
        (0.018048, 0.005414),
        (0.015719, 0.004716),
        (0.011495, 0.003448),
        (0.018962, 0.005689),
        (0.047557, 0.014267),
    ),
}
_PRIORS = (
    {
        f"{name}_Poisson_{pair}": normal(*ends)
        for name, by_pair in _POISSON.items()
        for pair, ends in zip(PAIRS, by_pair, strict=True)
    }
    | {"TT_CIBClustering_Amp": normal(3.2263, 1.8354, low=0), "TT_CIBClustering_Beta": normal(2.2642, 0.3814)}
    | {"TT_tSZ_Amp": normal(3.2279, 2.3764, low=0), "TT_kSZ_Amp": normal(3.7287, 4.644, low=0)}
    | {"TT_tSZ_CIB_Corr_Amp": normal(0.1801, 0.3342), "Kappa": normal(0, 0.00045)}
    | {
        "TT_GalCirrus_Amp": normal(1.88, 0.48),
        "TT_GalCirrus_Alpha": normal(-2.53, 0.05),
        "TT_GalCirrus_Beta": normal(1.48, 0.02),
    }
    | {"TE_PolGalDust_Amp": normal(0.12, 0.051), "EE_PolGalDust_Amp": normal(0.05, 0.022)}
    | {
        f"{name}_PolGalDust_{part}": normal(mean, 0.04)
        for name in ("TE", "EE")
        for part, mean in (("Alpha", -2.42), ("Beta", 1.51))
    }
    | dict.fromkeys(CALIBRATIONS, uniform(0.85, 1.15))
    | {"tau": normal(0.054, 0.0074)}
)


def _grey_body(kind: str, temperature: float, beta: Array) -> Array:
    """Return a modified black body at the three frequencies over its value at 150 GHz, in CMB temperature."""
    nu = np.append(_EFFECTIVE_GHZ[kind], 150)
    x = _KELVIN_PER_GHZ * nu / _T_CMB
    shape = nu**3 / np.expm1(_KELVIN_PER_GHZ * nu / temperature) * np.expm1(x) ** 2 / (x**4 * np.exp(x))
    return shape[:3] / shape[3] * jnp.exp(beta * np.log(nu[:3] / 150))


def _thermal_sz() -> Floats:
    """Return the thermal SZ effect at the three frequencies over its value at 143 GHz."""
    x = _KELVIN_PER_GHZ * np.append(_EFFECTIVE_GHZ["tsz"], 143) / _T_CMB
    shape = x / np.tanh(x / 2) - 4
    return shape[:3] / shape[3]


def _after_log_derivative(window: Floats) -> Floats:
    """Return the window that takes D_ℓ to the bands of ℓ(ℓ+1)/2π × dC_ℓ/d ln ℓ, by differences over ℓ ≥ 2."""
    ell = np.arange(2.0, window.shape[1])
    weighted = window[:, 2:] * ell**2 * (ell + 1) * np.r_[1, np.full(len(ell) - 2, 0.5), 1]
    moved = np.pad(weighted[:, :-1], ((0, 0), (1, 0))) - np.pad(weighted[:, 1:], ((0, 0), (0, 1)))
    moved[:, [0, -1]] += weighted[:, [0, -1]] * [-1, 1]
    return np.pad(moved / (ell * (ell + 1)), ((0, 0), (2, 0)))


def _foregrounds(bands: Bands, block: Array) -> Callable[[Cosmology], Array]:
    """Return the function that gives the binned foregrounds. ``block`` is each band's place in (spectrum, pair)."""
    window = sum(bands.windows.values())
    ell = np.maximum(np.arange(window.shape[1]), 1.0)  # type: ignore[union-attr]
    tsz, ksz = (
        (table := candl_array(f"foreground_templates/{name}_norm1_fake25000.txt")[:, 1])[: len(ell)] / table[3000]
        for name in ("dl_shaw_tsz_s10_153ghz", "dl_ksz_CSFplusPATCHY_13sep2011")
    )
    cib = (ell / 3000) ** 0.8
    fixed = np.array([(ell / 3000) ** 2, cib, tsz, np.sqrt(cib * tsz), ksz]) @ np.transpose(window)
    centre = np.log(bands.ell / 80)
    # A power law over its value at the band's centre is a low-order polynomial in the slope.
    relative = (ell / 80) ** (_SLOPES[:, None] + 2) @ np.transpose(window) / np.exp((_SLOPES[:, None] + 2) * centre)
    powers = np.polynomial.polynomial.polyfit(_SLOPES + 2.5, relative, 7)
    sz = _thermal_sz()

    def binned(cosmology: Cosmology) -> Array:
        clustered = _grey_body("cib", 25, cosmology["TT_CIBClustering_Beta"])
        tsz_amplitude = cosmology["TT_tSZ_Amp"]
        cross = jnp.sqrt(cosmology["TT_CIBClustering_Amp"] * tsz_amplitude) * (
            clustered[_FIRST] * abs(sz[_SECOND]) + clustered[_SECOND] * abs(sz[_FIRST])
        )
        extragalactic = jnp.stack(
            [
                cosmology["TT_CIBClustering_Amp"] * clustered[_FIRST] * clustered[_SECOND],
                tsz_amplitude * sz[_FIRST] * sz[_SECOND],
                -cosmology["TT_tSZ_CIB_Corr_Amp"] * cross,
                cosmology["TT_kSZ_Amp"] * jnp.ones(len(PAIRS)),
            ]
        )
        poisson = jnp.array(
            [cosmology[f"{name.upper()}_Poisson_{pair}"] if name != "te" else 0.0 for name in PRIMARY for pair in PAIRS]
        )
        dust = jnp.stack([_grey_body(kind, 19.6, cosmology[f"{name}_Beta"]) for name, kind in _GALACTIC])
        amplitude, slope = (
            jnp.array([cosmology[f"{name}_{part}"] for name, _ in _GALACTIC])[:, None] for part in ("Amp", "Alpha")
        )
        galactic = jnp.stack(jnp.broadcast_arrays(amplitude * dust[:, _FIRST] * dust[:, _SECOND], slope)).reshape(2, -1)
        by_band = JAX.matmul(
            jnp.vstack([poisson, jnp.pad(extragalactic, ((0, 0), (0, 2 * len(PAIRS)))), galactic]), block
        )
        shape = jnp.exp((by_band[6] + 2) * centre) * jnp.polyval(powers[::-1], by_band[6] + 2.5, unroll=8)
        return (by_band[:5] * fixed).sum(axis=0) + by_band[5] * shape

    return binned


class SPT3G2018(Banded):
    """The full likelihood. Its covariance depends on the model through the beam's uncertainty."""

    label, skies = "spt3g-2018", frozenset({"spt"})

    def read(self) -> Bands:
        """Read the files."""
        blocks = [
            (f"{name} {pair}", candl_window(_FOLDER, f"{name.upper()}_{pair}")) for pair in PAIRS for name in PRIMARY
        ]
        data, covariance = (candl_array(f"{_FOLDER}/spt3g_2018_ttteee_{name}.txt") for name in ("bdp", "cov"))
        return stacked(data, covariance, blocks)

    def priors(self) -> Priors:
        """Return the published priors. That on the six calibrations is a joint one, which `bind` adds."""
        return _PRIORS

    def _sky(self, supplier: Supplier, bands: Bands) -> Callable[[Cosmology], Array]:
        """Return the function that gives the binned CMB, after super-sample lensing and aberration."""
        bands_of = {name: window.any(axis=1) for name, window in bands.windows.items()}
        aberrated = {
            name: window[bands_of[name]] - _ABERRATION * _after_log_derivative(window[bands_of[name]])
            for name, window in bands.windows.items()
        }
        folded = supplier.windowed(
            {
                name: np.vstack([window, -2 * window - _after_log_derivative(window)])
                for name, window in aberrated.items()
            }
        )
        order = np.argsort(np.concatenate([np.flatnonzero(rows) for rows in bands_of.values()]))

        def binned(cosmology: Cosmology) -> Array:
            parts = zip(folded.coefficients(cosmology), folded.matrices, folded.offsets, strict=True)
            plain, lensing = jnp.hstack(
                [(JAX.matmul(row, matrix) + offset).reshape(2, -1) for row, matrix, offset in parts]
            )
            return (plain + cosmology["Kappa"] * lensing)[order]

        return binned

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Return the likelihood. The beam's covariance has low rank, so its modes are integrated out as templates."""
        bands, keep = self._cut
        block = 1.0 * (bands.labels == np.array([f"{name} {pair}" for name in PRIMARY for pair in PAIRS])[:, None])
        sky, foregrounds = self._sky(supplier, bands), _foregrounds(bands, block)
        variances, axes = np.linalg.eigh(candl_array(f"{_FOLDER}/spt3g_2018_ttteee_beam_corr.txt")[np.ix_(keep, keep)])
        beam = (axes * np.sqrt(np.abs(variances))).T[variances > _BEAM_MODES * variances[-1]]
        order = np.argsort(bands.ell, kind="stable")  # only neighbouring multipoles are correlated
        products, beam = banded_gram(bands.covariance[np.ix_(order, order)]), beam[:, order]
        offset = -0.5 * float(np.linalg.slogdet(bands.covariance)[1])
        calibration_prior = gram(np.linalg.inv(candl_array(f"{_FOLDER}/cal_covariance.txt")))

        def calibrations(cosmology: Cosmology) -> Array:
            return jnp.array([cosmology[name] for name in CALIBRATIONS])

        def model(cosmology: Cosmology) -> Array:
            t, e = calibrations(cosmology).reshape(2, -1)
            gains = jnp.concatenate(
                [(x[_FIRST] * y[_SECOND] + x[_SECOND] * y[_FIRST]) / 2 for x, y in ((t, t), (t, e), (e, e))]
            )
            return (sky(cosmology) + foregrounds(cosmology)) / JAX.matmul(gains, block)

        def term(data: Floats) -> LikelihoodTerm:
            def rows(cosmology: Cosmology) -> Array:
                theory = model(cosmology)[order]
                return products(jnp.vstack([data[order] - theory, beam * theory]))

            def solved(cosmology: Cosmology) -> tuple[Array, Array, Array]:
                return marginalised(cosmology.shared(rows))

            return LikelihoodTerm(
                lambda cosmology: cosmology.shared(solved)[0] + offset,
                lambda cosmology: self.curves(data, model(cosmology)),
                lambda cosmology: -0.5 * calibration_prior(calibrations(cosmology) - 1),
                data=DataVector(data, bands.sigma, model, term),
                offset=offset,
                misfit=lambda cosmology: misfit(cosmology.shared(rows), cosmology.shared(solved)[1]),
            )

        return term(bands.data)
