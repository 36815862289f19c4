"""Angular spectra of galaxies and CMB lensing in the Limber approximation, with magnification."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import NUMPY, Array, Floats, Namespace
from cosmoflash.core.prepared import as_numbers, namespace_of
from cosmoflash.core.spline import cubic_band, lagrange_band
from cosmoflash.observables import expansion, options
from cosmoflash.observables.loading import load
from cosmoflash.observables.projection import TAIL, refuse_tail, tail_shares

SPECTRA = ("gg", "kg")
MAX_MULTIPOLE = 100_000
_GALAXY_NODES, _LENS_NODES, _EPOCHS, _FINE = 20, 12, 6, 2001


class Grid(NamedTuple):
    """Wavenumbers on which a spectrum is splined, evenly spaced in ln k + k/scale, and that spline's fit."""

    k: Floats
    start: float
    density: float
    scale: float
    fit: Floats

    @classmethod
    def spanning(cls, k_range: tuple[float, float], density: float, scale: float) -> "Grid":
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
        """Return row ``i`` of ``spectra`` at row ``i`` of ``k``: zero beyond the grid, and an estimate only there.

        The estimate of what is dropped rises as k below the grid, and falls as k^−1.5 above it.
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
        beyond = k != inside
        return lib.where(beyond, 0, values), lib.where(
            beyond, abs(values) * xp.minimum(k / inside, inside / k * xp.sqrt(inside / k)), 0
        )


def _epochs(low: float, high: float, count: int) -> Floats:
    """Return Chebyshev nodes in ln(1 + z)."""
    turn = 0.5 - 0.5 * np.cos(np.pi * (np.arange(count) + 0.5) / count)
    return np.expm1(np.log1p(low) + turn * (np.log1p(high) - np.log1p(low)))


def _distribution(z: Any, dndz: Any, highest: float) -> tuple[Floats, Floats]:
    """Return a fine grid over the distribution's support, and the normalised dN/dz on it.

    That is linear between the given points.
    """
    z, dndz = options.axis("z", z, 0, 1e3).ravel(), as_numbers("dndz", dndz)
    if (
        dndz.shape != z.shape
        or len(z) < 2
        or len(np.unique(z)) < len(z)
        or not (np.isfinite(dndz).all() and dndz.sum() > 0)
    ):
        raise InputError("z and dndz must be equally long lists, with distinct redshifts and a finite, positive total.")
    order = np.argsort(z)
    z, dndz = z[order], dndz[order]
    used = np.flatnonzero(dndz)
    fine = np.linspace(z[max(used[0] - 1, 0)], z[min(used[-1] + 1, len(z) - 1)], 10 * _FINE)
    mass = cumulative_trapezoid(np.interp(fine, z, dndz), fine, initial=0)
    refuse_tail("dN/dz", 1 - np.interp(highest, fine, mass) / mass[-1], f"the model's z = {highest:g}")
    low = fine[(mass / mass[-1] > 1e-6).argmax() - 1]
    high = fine[(mass / mass[-1] > 1 - 1e-6).argmax()]
    fine = np.linspace(max(low, 1e-4), min(high, highest), _FINE)
    return fine, np.interp(fine, z, dndz) / mass[-1]


def _multipole_maps(ell: Any, windows: Mapping[str, Any] | None) -> tuple[Floats, dict[str, Floats]]:
    """Return the multipoles to compute, and each spectrum's map from them to its rows."""
    if (ell is None) == (windows is None):
        raise InputError("give either the multipoles `ell` or the band-power `windows`.")
    if windows is None:
        wanted = options.axis("ell", ell, 1, MAX_MULTIPOLE).ravel()
        full, used = None, wanted
    else:
        full = {name: np.atleast_2d(as_numbers(f"the {name} window", window)) for name, window in windows.items()}
        if (
            not full
            or not full.keys() <= set(SPECTRA)
            or any(own.ndim > 2 or own.shape[1] > MAX_MULTIPOLE or not np.isfinite(own).all() for own in full.values())
        ):
            raise InputError("windows must map gg, kg or both to finite matrices, with a column for each ℓ from 0.")
        falling = [tail_shares(own / (1 + np.arange(own.shape[1]) / 100)) for own in full.values()]
        used = np.arange(max(8, *((share > 0.01 * TAIL).sum() for share in falling)), dtype=float)
    fine = np.linspace(used.min(), used.max(), 20_000)
    warp = 3 * np.log(fine + 3) + np.arctan(fine / 700) * 700 / 14
    nodes = np.interp(np.linspace(warp[0], warp[-1], max(6, int(np.ptp(warp)) + 2)), warp, fine)
    if len(used) <= len(nodes):
        nodes, spread = used, np.eye(len(used))
    else:
        spread = lagrange_band(nodes, used).dense()
    if full is None:
        return nodes, dict.fromkeys(SPECTRA, spread)
    return nodes, {name: spread[:, : own.shape[1]] @ own[:, : len(used)].T for name, own in full.items()}


class Limber:
    """Gives C_ℓ^gg and C_ℓ^κg, as ``gg`` and ``kg``, for a mapping of the tracer's parameters.

    The mapping may hold ``s_mag``, the slope of the number counts: magnification goes as 5 s_mag − 2, so the default
    of 0.4 has none. Angular shot noise is not included.

    Parameters
    ----------
    tracer
        A `cleft` or `heft` emulator.
    z, dndz
        The redshift distribution, in any normalisation.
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
        fine, density = _distribution(z, dndz, min(tracer.z_range[1], matter.z_range[1]))
        self.ell, self.maps = _multipole_maps(ell, windows)
        # All that multiplies dN/dz is smooth, so each integral is a fixed weight on a few interpolation nodes.
        self.z = np.linspace(fine[0], fine[-1], _GALAXY_NODES + int(12 * np.ptp(fine)))
        step = np.gradient(fine) * np.r_[0.5, np.ones(len(fine) - 2), 0.5]
        spread = lagrange_band(self.z, fine, 4).dense() * step
        self.once, self.twice = spread @ density, spread @ density**2
        nodes, weights = expansion.gauss(_LENS_NODES + int(6 * fine[-1]))
        self.lens_z, self.lens_step = fine[-1] * nodes, fine[-1] * weights
        self.behind = (spread * density) @ (fine[:, None] > np.append(self.z, self.lens_z))
        if isinstance(z_eff, str):
            options.choice("z_eff", z_eff, ("mean",))
            rate = np.sqrt(0.31 * (1 + fine) ** 3 + 0.69)
            weight = (
                density**2
                * rate
                / (cumulative_trapezoid(1 / rate, fine, initial=0) + fine[0] / (1 + 0.23 * fine[0])) ** 2
            )
            z_eff = float(np.average(fine, weights=weight))
        self.epochs = _epochs(fine[0], fine[-1], _EPOCHS) if z_eff is None else np.array([z_eff])
        self.lens_epochs = _epochs(0, fine[-1], _EPOCHS)
        self.evolve = (
            lagrange_band(np.log1p(self.epochs), np.log1p(self.z), _EPOCHS).dense().T
            if z_eff is None
            else np.ones((1, 1))
        )
        self.lens_evolve = lagrange_band(np.log1p(self.lens_epochs), np.log1p(self.lens_z), _EPOCHS).dense().T
        self.grid = Grid.spanning(tracer.k_range, 4, 0.03)
        self.lens_grid = Grid.spanning(matter.k_range, 3, 0.05)
        self.tracer = tracer.prepare(k=self.grid.k, z=self.epochs)
        self.matter = matter.prepare(k=self.lens_grid.k, z=self.lens_epochs, kind=kind)
        self.background = tracer.background.prepare(z=np.append(self.z, self.lens_z), growth=False)

    def integrate(
        self, xp: Namespace, galaxies: Mapping[str, Array], matter: Array, found: Mapping[str, Array], slope: Array
    ) -> tuple[dict[str, Array], Array]:
        """Return the rows for one cosmology, and the largest share of a row that lies beyond the models' range of k."""
        h, count = found["H0"] / 100, len(self.z)
        # Views, for the reason in `cosmoflash.core.tracing.afresh`.
        once, twice, lens_step = self.once[:], self.twice[:], self.lens_step[:]
        chi = found["comoving_distance"] * h
        rate = found["hubble"] / (h * 100 * expansion.HUBBLE_LENGTH)  # in Mpc/h, and dz/dχ
        lens = 1.5 * found["omegam"] / expansion.HUBBLE_LENGTH**2 * (1 + np.append(self.z, self.lens_z)) * chi
        kappa = lens * (1 - chi / (1e3 * found["DAstar"] * h))
        magnify = (5 * slope - 2) * lens * (self.behind.sum(axis=0) - chi * xp.matmul(1 / chi[:count], self.behind))
        k = (self.ell + 0.5) / chi[:, None]
        gg, gm = (self.grid.sample(xp, xp.matmul(self.evolve, galaxies[name]), k[:count]) for name in ("gg", "gm"))
        mm = self.lens_grid.sample(xp, xp.exp(xp.matmul(self.lens_evolve, xp.log(matter))), k[count:])
        near = 1 / chi[:count] ** 2
        far = lens_step * magnify[count:] / (rate[count:] * chi[count:] ** 2)
        terms = {
            "gg": [
                (twice * rate[:count] * near, gg),
                (2 * once * magnify[:count] * near, gm),
                (far * magnify[count:], mm),
            ],
            "kg": [(once * kappa[:count] * near, gm), (far * kappa[count:], mm)],
        }
        rows, shares = {}, []
        for name, to_rows in self.maps.items():
            kept, dropped = (
                sum(xp.matmul(weight, spectrum[part]) for weight, spectrum in terms[name]) for part in (0, 1)
            )
            rows[name] = xp.matmul(kept, to_rows)
            shares.append(
                abs(xp.matmul(dropped, to_rows))
                / (xp.matmul(abs(kept), np.abs(to_rows)) + xp.matmul(abs(dropped), np.abs(to_rows)))
            )
        return rows, xp.concatenate(shares).max()

    def __call__(self, parameters: Mapping[str, Any], /) -> dict[str, Array]:
        """Return the spectra. Array values broadcast to leading batch axes."""
        point = {name: value for name, value in parameters.items() if name != "s_mag"}
        xp = namespace_of(*parameters.values())
        slope = parameters.get("s_mag", 0.4)
        if namespace_of(slope) is NUMPY:
            options.axis("s_mag", np.ravel(as_numbers("s_mag", slope)), -10, 10)
        galaxies = self.tracer(point)
        matter = self.matter(point)
        found = self.background(point)
        names = ("H0", "omegam", "DAstar", "comoving_distance", "hubble")

        def one(gg: Array, gm: Array, matter: Array, slope: Array, *numbers: Array) -> tuple[Array, ...]:
            rows, share = self.integrate(
                xp, {"gg": gg, "gm": gm}, matter, dict(zip(names, numbers, strict=True)), slope
            )
            return share, *rows.values()

        signature = "(e,k),(e,k),(f,q),(),(),(),(),(z),(z)->()," + ",".join(f"({name})" for name in self.maps)
        share, *rows = xp.library.vectorize(one, signature=signature)(
            galaxies["gg"], galaxies["gm"], matter, slope, *(found[name] for name in names)
        )
        if (known := xp.concrete(share)) is not None:
            refuse_tail(
                "a row of C_ℓ", known.max(), f"the model's range of k, [{self.grid.k[0]:g}, {self.grid.k[-1]:g}] h/Mpc"
            )
        refused = xp.library.where(share < TAIL, 1.0, np.nan)[..., None]
        return {name: own * refused for name, own in zip(self.maps, rows, strict=True)}
