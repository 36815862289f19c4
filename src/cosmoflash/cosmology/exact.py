"""The exact codes, as a supplier. Each model's solver and settings are those that its emulator was judged against."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from cosmoflash import parameters
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.core.spline import lagrange_band
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.observables.expansion import GROWTH
from cosmoflash.observables.inputs import RSD_BIAS, TRACER_NAMES
from cosmoflash.observables.multipoles import SPECTRA, from_ell_factor
from cosmoflash.observables.terms import loop_weights, real_space_spectra

Point = Mapping[str, Any]
_REDSHIFTS_IN_A_RUN = 200  # CAMB allows few more
_GROWTH_NODES = 16


class SolverRun(NamedTuple):
    """One call of a solver. ``z``, if there is any, is a fast parameter."""

    solver: str
    settings: dict[str, Any]
    point: dict[str, float]
    z: list[float]


class Exact(Supplier):
    """Gives what an emulator's `prepare` would, for one cosmology at a time. ``run`` does the solvers' work."""

    def __init__(self, emulators: Emulators, run: Callable[[SolverRun], Mapping[str, Floats]]) -> None:
        super().__init__(emulators)
        self._run = run

    def prepare(self, model: str, **options: Any) -> Callable[[Point], Any]:
        """Return the exact counterpart of an emulator's function."""
        if "solver" not in self.emulators[model].recipe:
            raise InputError(f"this {model} emulator was converted from another package, so its exact code is unknown.")
        emulated = self.emulators[model].prepare(**options)  # checks the options, and gives the result's shape
        emulated.compile_after = 10**9
        method = {"recon": self._rsd, "heft": self._cleft}.get(model) or getattr(self, f"_{model}")

        def exact(point: Point) -> Any:
            if any(np.ndim(value) for value in point.values()):
                raise InputError("the exact codes take one value of each parameter, and no batch.")
            point = {name: float(value) for name, value in point.items()}
            return method(partial(self._solve, model, point), point, emulated(point), model, **options)

        return exact

    def _solve(self, model: str, point: Point, z: Any = (), at: Any = None, **settings: Any) -> Mapping[str, Floats]:
        """Run a model's solver for the redshifts ``z``, or for the one redshift ``at``."""
        recipe = self.emulators[model].recipe
        solver = recipe.get("reference") or recipe["solver"]
        rows = (parameters.TABLE[name] for name in recipe["parameters"] if name in parameters.TABLE)
        slow = {row.name: row.typical for row in rows if not row.otherwise}
        slow |= recipe["fixed"] | {name: value for name, value in point.items() if name not in TRACER_NAMES}
        slow |= {} if at is None else {"z": float(at)}
        return self._run(SolverRun(solver["name"], solver["settings"] | settings, slow, np.ravel(z).tolist()))

    def _cmb(
        self,
        solve: Any,
        point: Point,
        emulated: Any,
        model: str,
        *,
        ell_factor: bool = False,
        lensed: bool = True,
        **_: Any,
    ) -> Any:
        found, ell = dict(solve()), emulated["ell"]
        for name in () if lensed else SPECTRA[:4]:
            found[name] = found.get(f"unlensed_{name}", 0.0) + found[f"tensor_{name}"]
        factor, extra = (1.0, 1.0) if ell_factor else from_ell_factor(ell[-1])
        return emulated | {
            name: np.append([0, 0], make_interp_spline(found["ell"], found[name][0], k=5)(ell[2:]))
            * factor
            * (extra if name == "pp" else 1)
            for name in emulated.keys() - {"ell"}
        }

    def _background(self, solve: Any, point: Point, emulated: Any, model: str, *, z: Any = None, **_: Any) -> Any:
        """Replace all that the solver gives. The rest, such as ``omegam``, is arithmetic on the inputs."""
        z = np.asarray(0.0 if z is None else z, float)
        found = solve(z, growth=False)
        exact = {
            name: values.reshape(z.shape) if np.ndim(emulated.get(name)) else values[0]
            for name, values in found.items()
        }
        if "sigma8" in emulated or "growth_rate" in emulated:
            top = np.log1p(max(z.max(), 0.1) if "growth_rate" in emulated else 0.1)
            nodes = top * np.sin(np.linspace(0, np.pi / 2, _GROWTH_NODES)) ** 2
            growth = solve(np.expm1(nodes))
            spread = lagrange_band(nodes, np.minimum(np.log1p(z.ravel()), top), 8).dense()
            exact |= {name: (growth[name] @ spread).reshape(z.shape) for name in GROWTH}
            exact |= {"sigma8": growth["sigma8_z"][0], "S8": growth["sigma8_z"][0] * np.sqrt(emulated["omegam"] / 0.3)}
        emulated.update({name: values for name, values in exact.items() if name in emulated})
        return emulated

    def _matter(
        self, solve: Any, point: Point, emulated: Any, model: str, *, k: Any, z: Any, kind: str = "linear", **_: Any
    ) -> Any:
        runs = [solve(part) for part in np.array_split(np.ravel(z), -(-np.size(z) // _REDSHIFTS_IN_A_RUN))]
        log_power = make_interp_spline(np.log(runs[0]["k"]), np.log(np.vstack([run[kind] for run in runs])), axis=1)
        return np.exp(log_power(np.log(np.ravel(k)))).reshape(emulated.shape)

    def _rsd(
        self, solve: Any, point: Point, emulated: Any, model: str, *, k: Any, z: Any, output: str = "total",
        stochastic: bool = True, **settings: Any,
    ) -> Any:  # fmt: skip
        settings |= {"k": np.ravel(k).tolist()} | {
            name: point[name] for name in ("apar", "aperp", "f") if name in point
        }
        terms = np.array([solve(at=redshift, **settings)["terms"][0] for redshift in np.ravel(z)])
        if model == "rsd":
            terms[:, -3:] *= stochastic
            weights = np.append(loop_weights(point), [point.get(name, 0.0) for name in RSD_BIAS[4:]])
        else:
            weights = loop_weights({"b1": point.get("B1", 0.0), "b2": point.get("F", 0.0)})[:6]
        if output == "terms":
            return _like(emulated, terms)
        return (terms if output == "stacked" else np.tensordot(weights, terms, (0, 1))).reshape(emulated.shape)

    def _cleft(
        self, solve: Any, point: Point, emulated: Any, model: str, *, k: Any, z: Any, output: str = "total"
    ) -> Any:
        k = np.ravel(k).astype(float)
        runs = [solve(at=redshift, **({} if model == "heft" else {"k": k.tolist()})) for redshift in np.ravel(z)]
        terms = [
            make_interp_spline(np.log(run["k"]), run["terms"][0], axis=1)(np.log(k))
            if model == "heft"
            else run["terms"][0]
            for run in runs
        ]
        bias = {name: np.asarray(point.get(name, 0.0)) for name in TRACER_NAMES}
        return _like(
            emulated,
            np.array([rows if output == "terms" else real_space_spectra(model, rows, k, bias) for rows in terms]),
        )


def _like(emulated: Mapping[str, Floats], stacked: Floats) -> dict[str, Floats]:
    """Return an array with axes for redshift and for the outputs, named and shaped as the emulator's result is."""
    return {name: stacked[:, row].reshape(values.shape) for row, (name, values) in enumerate(emulated.items())}
