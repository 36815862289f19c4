"""The exact codes, behind the same interface as the emulators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.inference.theory import Folded, Point, Predict, Theory, highest_needed
from cosmoflash.observables import names
from cosmoflash.observables.projection import Sampled
from cosmoflash.observables.terms import real_space_spectra


class Request(NamedTuple):
    """One solver run for each point. ``fixed`` adds to the point's cosmology, and ``z`` is a fast parameter."""

    solver: str
    settings: dict[str, Any]
    fixed: dict[str, float]
    z: list[float]


class GivenSpectra(Theory):
    """Fixed CMB spectra: ℓ(ℓ+1)C_ℓ/2π from ℓ = 0, and [ℓ(ℓ+1)]²C_ℓ/2π for ``pp``."""

    def __init__(self, spectra: Mapping[str, Floats], emulators: Mapping[str, Any] | None = None) -> None:
        super().__init__(emulators)
        self.spectra = spectra

    def windowed(self, windows: Mapping[str, Floats]) -> Folded:
        """Return the windows themselves."""
        given = [len(self.spectra[name]) - 1 for name in windows if name in self.spectra]
        size = highest_needed(windows, min(given, default=self.emulator("cmb").lmax)) + 1
        matrices = [np.pad(window, ((0, 0), (0, size)))[:, :size].T for window in windows.values()]

        def coefficients(point: Point) -> Floats:
            if short := [name for name in windows if len(self.spectra.get(name, ())) < size]:
                raise InputError(f"this likelihood needs {', '.join(short)} up to ℓ = {size - 1}.")
            return np.array([self.spectra[name][:size] for name in windows])

        return Folded(coefficients, matrices, [np.zeros(matrix.shape[1]) for matrix in matrices])


class Exact(GivenSpectra):
    """Collects the `requests` of the likelihoods that bind to it. Set `outputs` to a point's results, then evaluate."""

    def __init__(self, emulators: Mapping[str, Any] | None = None) -> None:
        super().__init__({}, emulators)
        self.requests: list[Request] = []
        self.outputs: Sequence[Mapping[str, Floats]] = []

    def _ask(
        self, emulator: Any, *, z: Any = (), at: float | None = None, **settings: Any
    ) -> Callable[[], Mapping[str, Floats]]:
        recipe = emulator.recipe
        if "solver" not in recipe:
            raise InputError(
                f"this {emulator.model} emulator was converted from another package, so its exact code is unknown."
            )
        solver = recipe.get("reference") or recipe["solver"]
        fixed = recipe["fixed"] | ({} if at is None else {"z": at})
        request = Request(solver["name"], solver["settings"] | settings, fixed, np.atleast_1d(z).tolist())
        self.requests += [request] * (request not in self.requests)
        place = self.requests.index(request)
        return lambda: self.outputs[place]

    def windowed(self, windows: Mapping[str, Floats]) -> Folded:
        """Return the windows, on the solver's spectra."""
        result = self._ask(self.emulator("cmb"))
        folded = super().windowed(windows)

        def coefficients(point: Point) -> Floats:
            ell = result()["ell"]
            self.spectra = {
                name: np.append([0, 0], make_interp_spline(ell, result()[name][0], k=5)(np.arange(2, ell[-1] + 1)))
                for name in windows
            }
            return folded.coefficients(point)

        return folded._replace(coefficients=coefficients)

    def distances(self, z: Floats) -> Predict:
        """Return the solver's distances. Growth only rescales priors, so it stays the emulator's."""
        result = self._ask(self.emulator("background"), z=z)
        return lambda point, bias: {
            name: values if name in ("hubble", "comoving_distance") else values[0] for name, values in result().items()
        }

    def terms(self, model: str, sampled: Sampled, z: float, fiducial: Any, **options: str) -> Callable[[Point], Floats]:
        """Return the solver's terms, at the wavenumbers that the emulator would use."""
        result = self._ask(self.emulator(model), at=z, k=sampled.k.tolist(), fiducial=fiducial, **options)
        return lambda point: sampled.apply(result()["terms"][0])

    def limber(self, model: str, **options: Any) -> Predict:
        """Return the same integrals over the solvers' spectra.

        The distances are the quadratures', which match CAMB to 1e-7.
        """
        emulator = self.emulator(model)
        limber = emulator.prepare_limber(matter=self.emulator("matter"), **options)
        k = limber.grid.k
        own_grid = {} if model == "heft" else {"k": k.tolist()}
        tables = [self._ask(emulator, at=float(z), **own_grid) for z in limber.epochs]
        matter = self._ask(self.emulator("matter"), z=limber.lens_epochs)

        def galaxies(point: Point) -> dict[str, Floats]:
            terms = (
                make_interp_spline(np.log(result()["k"]), result()["terms"][0], axis=1)(np.log(k)) for result in tables
            )
            bias = {name: np.asarray(point.get(name, 0.0)) for name in names.TRACER_NAMES}
            gg, gm, _ = np.stack([real_space_spectra(model, own, k, bias) for own in terms], axis=1)
            return {"gg": gg, "gm": gm}

        limber.tracer = galaxies
        limber.matter = lambda point: np.exp(
            make_interp_spline(np.log(matter()["k"]), np.log(matter()[options.get("kind", "hmcode")]), axis=1)(
                np.log(limber.lens_grid.k)
            )
        )
        return lambda point, bias: limber(
            {name: float(value) for name, value in {**self.cosmology(point), **bias}.items()}
        )
