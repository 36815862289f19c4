"""Angular spectra of galaxies and CMB lensing in the Limber approximation, with magnification."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.numbers import as_numbers, batch_shape, require_room
from cosmoflash.core.portable import NUMPY, Array, Floats, Namespace
from cosmoflash.core.precision import TwoPrecisions
from cosmoflash.core.prepared import namespace_of
from cosmoflash.core.spline import cubic_band, lagrange_band
from cosmoflash.observables import expansion, options
from cosmoflash.observables.distortion import omegam_epochs
from cosmoflash.observables.loading import load
from cosmoflash.observables.projection import TAIL, refuse_tail, require_entries, tail_shares
from cosmoflash.observables.redshift_quadrature import distribution, panels

SPECTRA = ("gg", "kg")
MAX_MULTIPOLE = 100_000
_TYPICAL_OMEGAM = 0.31
_TRIAL_MULTIPOLES = 24
_MULTIPOLE_TOLERANCE = 1e-4
_LENS_TOLERANCE = 2e-4  # magnification is a small part of a spectrum


class Grid(NamedTuple):
    """Wavenumbers on which a spectrum is splined, evenly spaced in ln k + k/scale, and that spline's fit."""

    k: Floats
    start: float
    density: float
    scale: float
    fit: Floats

    @classmethod
    def spanning(cls, k_range: tuple[float, float], density: float, scale: float) -> Grid:
        """Return a grid with about ``density`` points for each e-fold at low k."""
        fine = np.geomspace(*k_range, 5000)
        warp = np.log(fine) + np.arctan(fine / 0.4) * 0.4 / scale
        count = int(density * np.ptp(warp)) + 1
        k = np.interp(np.linspace(warp[0], warp[-1], count + 1), warp, fine)
        halves = np.linspace(0, count, 2 * count + 1)
        fit = lagrange_band(np.arange(count + 1.0), halves).dense() @ np.linalg.pinv(
            cubic_band(halves, count + 3).dense()
        )
        return cls(k, warp[0], count / np.ptp(warp), scale, fit)

    def sample(self, xp: Namespace, spectra: Array, k: Array) -> tuple[Array, Array]:
        """Return row ``i`` of ``spectra`` at row ``i`` of ``k``, and the part of that which lies beyond the grid.

        A spectrum goes on as k below the grid, and as k^−1.5 above it.
        """
        lib = xp.library
        inside = xp.minimum(xp.maximum(k, self.k[0]), self.k[-1])
        place = self.density * (xp.log(inside) + lib.arctan(inside / 0.4) * 0.4 / self.scale - self.start)
        size = self.fit.shape[1]
        place = (
            xp.minimum(xp.maximum(place, 0), size - 3 - 1e-4)
            + (size * np.arange(len(k)) % (size * len(spectra)))[:, None]
        )
        values = xp.spline(xp.matmul(spectra, self.fit).reshape(1, -1), place.ravel()).reshape(k.shape)
        values = values * xp.minimum(k / inside, inside / k * xp.sqrt(inside / k))
        return values, lib.where(k != inside, abs(values), 0)


def _cosh(square: Array) -> Array:
    """Return cosh x of x², or cos x of −x²."""
    return 1 + 0.5 * square * expansion.sinh_over_argument(0.25 * square) ** 2


def _epochs(low: float, high: float) -> Floats:
    """Return Chebyshev nodes in ln(1 + z), enough to follow a spectrum's growth."""
    span = max(np.log1p(high) - np.log1p(low), 1e-3)
    count = 4 + int(4 * span)
    return np.expm1(np.log1p(high) - span * (0.5 + 0.5 * np.cos(np.pi * (np.arange(count) + 0.5) / count)))


def _evolution(epochs: Floats, z: Floats) -> Floats:
    """Return the map from spectra at the epochs to those at ``z``, shape ``(len(z), len(epochs))``."""
    return lagrange_band(np.log1p(epochs), np.log1p(z), len(epochs)).dense().T


def _typical_geometry(z: Floats) -> tuple[Floats, Floats]:
    """Return χ in Mpc/h and E(z), in a cosmology that is near enough to place nodes by."""
    _, rate, radial_distance_over_z = omegam_epochs(_TYPICAL_OMEGAM, z).T
    return z * radial_distance_over_z, rate


def _trial_integrands(ell: Floats, z: Floats) -> Floats:
    """Return P(k)/χ² for a spectrum with rough acoustic peaks, in two phases; shape ``(len(z), 2 * len(ell))``."""
    chi = _typical_geometry(z)[0][:, None]
    k = (ell + 0.5) / chi
    smooth = k / (1 + (k / 0.018) ** 2) ** 1.2 / (chi * (1 + z[:, None])) ** 2
    peaks = 0.06 * k**2 / (k**2 + 0.03**2) * np.exp(-((k / 0.2) ** 2))
    return np.hstack([smooth * (1 + peaks * wave(105 * k)) for wave in (np.sin, np.cos)])


def _multipoles_used(ell: Any, windows: Mapping[str, Any] | None) -> tuple[Floats, dict[str, Floats] | None]:
    """Return the multipoles that count, and any windows on them."""
    if (ell is None) == (windows is None):
        raise InputError("give either the multipoles `ell` or the band-power `windows`.")
    if windows is None:
        return options.axis("ell", ell, 1, MAX_MULTIPOLE).ravel(), None
    full = {name: np.atleast_2d(as_numbers(f"the {name} window", window)) for name, window in windows.items()}
    require_entries(max((window.size for window in full.values()), default=0), "a window")
    if (
        not full
        or not full.keys() <= set(SPECTRA)
        or any(
            window.ndim > 2 or window.shape[1] > MAX_MULTIPOLE or not np.isfinite(window).all()
            for window in full.values()
        )
    ):
        raise InputError("windows must map gg, kg or both to finite matrices, with a column for each ℓ from 0.")
    falling = [tail_shares(window / (1 + np.arange(window.shape[1]) / 100)).max(axis=0) for window in full.values()]
    return np.arange(max(8, *(int((share > 0.01 * TAIL).sum()) for share in falling)), dtype=float), full


def _multipole_nodes(used: Floats, z: Floats, weights: Floats) -> Floats:
    """Return multipoles between which C_ℓ can be interpolated. A thin slice keeps its acoustic peaks, so needs more."""
    fine = np.geomspace(used.min() + 3, used.max() + 3, 5000) - 3
    warp = 3 * np.log(fine + 3) + np.arctan(fine / 700) * 700 / 14
    distinct = np.unique(used)
    for density in (0.5, 0.7, 1, 1.5, 2, 3, 5, 8):
        both = np.interp(np.linspace(warp[0], warp[-1], 2 * max(6, int(density * np.ptp(warp)) + 2) - 1), warp, fine)
        if len(distinct) <= len(nodes := both[::2]):
            return distinct
        spectra = (weights @ _trial_integrands(both, z)).reshape(-1, len(both))
        between = NUMPY.dot(spectra[:, ::2], lagrange_band(nodes, both[1::2]))
        if np.abs(between / spectra[:, 1::2] - 1).max() < _MULTIPOLE_TOLERANCE:
            break
    return nodes


class LimberIntegrals:
    """The Limber integrals of one sample, as a function of the spectra and distances on the grids that it names."""

    def __init__(
        self,
        tracer: Any,
        matter: Any,
        *,
        z: Any,
        dndz: Any,
        ell: Any = None,
        windows: Mapping[str, Any] | None = None,
        z_eff: float | str | None = None,
    ) -> None:
        rule = distribution(z, dndz, min(tracer.z_range[1], matter.z_range[1]))
        used, windows = _multipoles_used(ell, windows)
        trials = partial(_trial_integrands, np.geomspace(used.min() + 1, used.max() + 1, _TRIAL_MULTIPOLES) - 1)
        chi, rate = _typical_geometry(rule.z)
        mass = rule.step * rule.density
        kernel = chi * (1 + rule.z)
        efficiency = kernel * (rule.behind(1.0) - chi * rule.behind(1 / chi))
        near = panels(rule.z, np.array([mass * rule.density * rate, mass * kernel]), trials)
        far = panels(rule.z, (rule.step * efficiency * kernel / rate)[None], trials, _LENS_TOLERANCE)
        self.z, self.lens_z = near.z, far.z
        self.once, self.twice = near.weights(rule.z, np.array([mass, mass * rule.density]))
        self.behind = near.weights(rule.z, mass * (rule.z > self.lens_z[:, None]))
        self.pairs, self.lens_pairs = (
            front.weights(rule.z, masses * near.behind_each(rule)).T
            for front, masses in ((near, mass), (far, rule.step))
        )
        self.ell = _multipole_nodes(used, self.z, np.array([self.once, self.twice]))
        require_entries(len(self.ell) * len(used), "the map to these multipoles")
        spread = lagrange_band(self.ell, used).dense()
        self.maps = (
            dict.fromkeys(SPECTRA, spread)
            if windows is None
            else {name: spread[:, : window.shape[1]] @ window[:, : len(used)].T for name, window in windows.items()}
        )
        if isinstance(z_eff, str):
            options.choice("z_eff", z_eff, ("mean",))
            z_eff = float(np.average(rule.z, weights=mass * rule.density * rate / chi**2))
        self.epochs = (
            _epochs(self.z[0], self.z[-1])
            if z_eff is None
            else options.axis("z_eff", z_eff, *tracer.z_range).reshape(1)
        )
        self.lens_epochs = _epochs(0, self.lens_z[-1])
        self.evolve, self.lens_evolve = _evolution(self.epochs, self.z), _evolution(self.lens_epochs, self.lens_z)
        self.grid = Grid.spanning(tracer.k_range, 4, 0.03)
        self.lens_grid = Grid.spanning(matter.k_range, 3, 0.05)
        self.tracer_grid = {"k": self.grid.k, "z": self.epochs}
        self.matter_grid = {"k": self.lens_grid.k, "z": self.lens_epochs, "large_scales": "continue"}
        self.background_z = np.append(self.z, self.lens_z)

    def integrate(
        self, xp: Namespace, galaxies: Mapping[str, Array], matter: Array, found: Mapping[str, Array], slope: Array
    ) -> tuple[dict[str, Array], Array]:
        """Return the rows for one cosmology, and the largest share of a row that lies beyond the models' range of k."""
        h, count = found["H0"] / 100, len(self.z)
        chi = found["transverse_distance"] * h
        rate = found["hubble"] / (h * 100 * expansion.HUBBLE_LENGTH)  # in Mpc/h, and dz/dχ
        lens = 1.5 * found["omegam"] / expansion.HUBBLE_LENGTH**2 * (1 + self.background_z) * chi
        curvature = found["omk"] * (h / expansion.HUBBLE_LENGTH) ** 2
        cotangent = _cosh(curvature * found["comoving_distance"] ** 2) / chi  # 1/χ in flat space
        kappa = lens * chi * (cotangent - _cosh(curvature * found["chistar"] ** 2) / (1e3 * found["DAstar"] * h))
        strength = (5 * slope - 2) * lens

        def magnified(behind: Floats, rows: slice) -> Array:
            """Return the magnification kernel at some nodes, given the weights of the galaxies behind each."""
            return (
                strength[rows]
                * chi[rows]
                * (behind.sum(axis=1) * cotangent[rows] - xp.matmul(behind, cotangent[:count]))
            )

        k = (self.ell + 0.5) / chi[:, None]
        gg, gm = (self.grid.sample(xp, xp.matmul(self.evolve, galaxies[name]), k[:count]) for name in ("gg", "gm"))
        mm = self.lens_grid.sample(xp, xp.exp(xp.matmul(self.lens_evolve, xp.log(matter))), k[count:])
        near = 1 / chi[:count] ** 2
        far = magnified(self.lens_pairs, slice(count, None)) / (rate[count:] * chi[count:] ** 2)
        terms = {
            "gg": [
                (self.twice * rate[:count] * near, gg),
                (2 * magnified(self.pairs, slice(count)) * near, gm),
                (far * magnified(self.behind, slice(count, None)), mm),
            ],
            "kg": [(self.once * kappa[:count] * near, gm), (far * kappa[count:], mm)],
        }
        rows, shares = {}, []
        for name, to_rows in self.maps.items():
            whole, beyond = (
                sum(xp.matmul(weight, spectrum[part]) for weight, spectrum in terms[name]) for part in (0, 1)
            )
            rows[name] = xp.matmul(whole, to_rows)
            shares.append(abs(xp.matmul(beyond, to_rows)) / xp.matmul(abs(whole), np.abs(to_rows)))
        return rows, xp.concatenate(shares).max()

    def __call__(
        self, galaxies: Mapping[str, Array], matter: Array, found: Mapping[str, Array], slope: Array
    ) -> dict[str, Array]:
        """Return the rows. All the arguments may have leading batch axes."""
        xp = namespace_of(galaxies["gg"], matter, slope)
        names = ("H0", "omegam", "omk", "DAstar", "chistar", "transverse_distance", "comoving_distance", "hubble")

        def one(gg: Array, gm: Array, matter: Array, slope: Array, *numbers: Array) -> tuple[Array, ...]:
            rows, share = self.integrate(
                xp, {"gg": gg, "gm": gm}, matter, dict(zip(names, numbers, strict=True)), slope
            )
            return share, *rows.values()

        signature = "(e,k),(e,k),(f,q),(),(),(),(),(),(),(z),(z),(z)->()," + ",".join(f"({name})" for name in self.maps)
        share, *rows = xp.library.vectorize(one, signature=signature)(
            galaxies["gg"], galaxies["gm"], matter, slope, *(found[name] for name in names)
        )
        if (known := xp.concrete(share)) is not None:
            refuse_tail(
                "a row of C_ℓ", known.max(), f"the model's range of k, [{self.grid.k[0]:g}, {self.grid.k[-1]:g}] h/Mpc"
            )
        refused = xp.library.where(share < TAIL, 1.0, np.nan)[..., None]
        return {name: spectrum * refused for name, spectrum in zip(self.maps, rows, strict=True)}


class Limber(TwoPrecisions):
    """Gives C_ℓ^gg and C_ℓ^κg, as ``gg`` and ``kg``, for a mapping of the tracer's parameters.

    The mapping may hold ``s_mag``, the slope of the number counts: magnification goes as 5 s_mag − 2, so the default
    of 0.4 has none. Angular shot noise is not included.

    Parameters
    ----------
    tracer
        A `cleft` or `heft` emulator.
    z, dndz
        The redshift distribution, in any normalisation. It is linear between its points, and a repeated z is a step.
    ell, windows
        The multipoles; or a mapping from ``gg`` and ``kg`` to band-power windows with a column for each ℓ from 0.
    z_eff
        Take P_gg and P_gm at this one redshift, or with ``"mean"`` at the mean weighted by (dN/dz)² H/χ².
        By default they evolve across the distribution, at fixed bias.
    matter, kind
        The `matter` emulator, and its spectrum, for the lensing of the magnified galaxies.
    """

    def __init__(
        self,
        tracer: Any,
        *,
        z: Any,
        dndz: Any,
        ell: Any = None,
        windows: Mapping[str, Any] | None = None,
        z_eff: float | str | None = None,
        matter: Any = None,
        kind: str = "hmcode",
    ) -> None:
        matter = matter or load("matter")
        self.integrals = integrals = LimberIntegrals(
            tracer, matter, z=z, dndz=dndz, ell=ell, windows=windows, z_eff=z_eff
        )
        self._tracer = tracer.prepare(**integrals.tracer_grid)
        self._matter = matter.prepare(kind=kind, **integrals.matter_grid)
        self._background = tracer.background.prepare(z=integrals.background_z, growth=False)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the copy for float32."""
        return {name: value for name, value in vars(self).items() if name != "_float32"}

    def __call__(self, parameters: Mapping[str, Any], /) -> dict[str, Array]:
        """Return the spectra. Array values broadcast to leading batch axes."""
        point = {name: value for name, value in parameters.items() if name != "s_mag"}
        xp, slope = namespace_of(*parameters.values()), parameters.get("s_mag", 0.4)
        if namespace_of(slope) is NUMPY:
            slope = as_numbers("s_mag", slope)
            options.axis("s_mag", np.append(slope, 0), -10, 10)
        shape = batch_shape(tuple(parameters), [np.shape(value) for value in parameters.values()])
        sizes = {name: to_rows.shape[1] for name, to_rows in self.integrals.maps.items()}
        require_room(math.prod(shape) * sum(sizes.values()))
        galaxies = self._tracer(point)
        if not math.prod(shape):
            return {name: xp.library.zeros((*shape, size)) for name, size in sizes.items()}
        integrals = (self if xp is NUMPY else self.in_jax_precision()).integrals
        return integrals(galaxies, self._matter(point), self._background(point), slope)
