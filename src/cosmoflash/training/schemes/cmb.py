"""Training `cmb`: the spectra in the frame that follows the acoustic angle, and the linear maps back out of it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline, make_interp_spline

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Dense, Floats, Namespace
from cosmoflash.observables import cmb, departure
from cosmoflash.observables.multipoles import SPECTRA
from cosmoflash.training.compression import smooth_fit
from cosmoflash.training.dataset import Table
from cosmoflash.training.designs import Columns
from cosmoflash.training.recipe import Recipe
from cosmoflash.training.schemes.base import PhysicalScheme, Residual, TrainingTarget, require_outputs
from cosmoflash.training.schemes.cmb_errors import cmb_residuals, tighter_for_covariance

DIRECT = 30
"""Below this multipole, each one has a knot and a spline coefficient to itself."""
_WIDENED_ANGLE = (0.90, 1.23)
_CUTS = (48, 208)  # knots of the frame near ℓ = 70 and 1700; reionisation, the peaks and the tail get their own bases
_TENSORS_END = 2900  # CAMB's stop at ℓ = 3000, where they are under 1e-5 of the lensed BB
_TAPS = 12  # knots that one spline coefficient draws on
_FILTER_ORDER = 8
_FILTER_CUT = 0.1  # cycles for each half interval of the spline; the peaks have 0.045, the ripple 0.18


def _smooth_step(t: Floats) -> Floats:
    t = np.clip(t, 0, 1)
    return t * t * (3 - 2 * t)


def _fading(ell: Floats, at: float) -> Floats:
    return 1 / (1 + (ell / at) ** 4)


def _spline_density(ell: Floats) -> Floats:
    """Return the spline's intervals for each unit of ℓ."""
    return 11 / (ell + 8) + 0.030 * _fading(ell, 4700) + 0.005


def _knot_density(ell: Floats) -> Floats:
    """Return the knots for each unit of ℓ: about seven for each acoustic peak."""
    return 10 / (ell + 8) / (1 + ell / 300) + 0.018 * _fading(ell, 5500) + 0.004


def _frame_density(ell: Floats) -> Floats:
    """Return the frame's intervals for each unit of ℓ. It is fine, because a logarithm sharpens the troughs."""
    return 0.8 * _fading(ell, 30) + 13 / (ell + 40) + 0.038 * _fading(ell, 1500) + 0.032 * _fading(ell, 4700) + 0.006


def _following(ell: Floats, lmax: float) -> Floats:
    """Return how far a multipole follows the acoustic angle. CAMB's lensed tail near ℓ = 10,000 does not."""
    rise = np.log(ell / 20) / np.log(120 / 20)
    fall = (lmax - ell) / (0.4 * lmax) if lmax > 6000 else 1 + 0 * ell
    return _smooth_step(rise) * _smooth_step(fall)


def _allowed(ell: Floats) -> Floats:
    """Return the acceptable error of each curve: about 0.005σ of a CMB-S4 multipole, and more where that is loose."""
    variance = np.sqrt(5 / (2 * ell + 1))
    primary = np.minimum(0.005 * variance * (1 + (ell / 3000) ** 6), 0.0012) + 0.012 * variance / (1 + (ell / 22) ** 8)
    lensing = np.where(ell < 5000, 0.02 * variance, 0.001)
    return np.array([primary, 0.9 * primary, primary, lensing, lensing])


def _allowed_unlensed(ell: Floats) -> Floats:
    return np.tile(np.maximum(_allowed(ell)[0], 5e-4) * (1 + (ell / 3500) ** 4), (3, 1))


def _allowed_tensors(ell: Floats) -> Floats:
    return np.tile(0.002 * (1 + 10 / ell) * (1 + (ell / 400) ** 2), (4, 1))


_ALLOWED = {"spectra": _allowed, "unlensed": _allowed_unlensed, "tensors": _allowed_tensors}


class _Warp:
    """The positions of multipoles in the frame, at the angle at which it is not stretched."""

    def __init__(self, lmax: float) -> None:
        self._lmax, self._ell = lmax, np.arange(2, 2 * lmax)
        self._positions = np.cumsum(_frame_density(self._ell)) - _frame_density(self._ell[0])
        self._spline = make_interp_spline(self._ell, self._positions)

    def __call__(self, ell: Any) -> Any:
        return self._spline(ell)

    def multipoles(self, positions: Floats) -> Floats:
        return np.asarray(np.interp(positions, self._positions, self._ell))

    def placed(self, ell: Any) -> tuple[Floats, Floats]:
        """Return the positions, and how they move with the angle."""
        return self(ell), _following(ell, self._lmax) * ell * _frame_density(ell)


def _even_steps(density: Floats) -> Floats:
    """Return a position for each ℓ that is 0 at `DIRECT` and just short of a whole number at the end."""
    position = np.cumsum(density) - density[: DIRECT + 1].sum()
    return position * (np.ceil(position[-1]) - 1e-6) / position[-1]


def _without_ripple(ell: Floats, spectra: Floats, position: Floats) -> BSpline:
    """Return spectra, as functions of ℓ, less what varies much faster than the acoustic peaks.

    CAMB interpolates between every fiftieth multipole. That leaves a ripple at fixed ℓ, which the frame cannot hold.
    """
    at = np.interp(np.linspace(0, position[-1], 2 * round(position[-1]) + 1), position, np.arange(len(position)))
    at = np.append(ell[ell < 100], at[at >= 100])
    differences = np.diff(np.eye(len(at)), _FILTER_ORDER, axis=0)
    middle = at[:-_FILTER_ORDER]
    strength = (
        (2 * np.sin(np.pi * _FILTER_CUT)) ** (-2 * _FILTER_ORDER)
        * (middle > 120)
        * (1 - _fading(middle, 350)) ** 2
        * _fading(middle, 3600) ** 4
    )
    smoother = np.linalg.inv(np.eye(len(at)) + differences.T * strength @ differences)
    return make_interp_spline(at, make_interp_spline(ell, spectra, k=5, axis=-1)(at) @ smoother, k=5, axis=-1)


def _refinement(
    knot_ell: Floats, knots: Floats, first: NDArray[np.intp], coefficients: Floats, weight: Floats, offset: bool
) -> Floats:
    """Return the local linear map that best predicts the spline's coefficients from knots with a network's error.

    Its shape is ``(spectra, coefficients, taps + 1)``, with the offset last.
    """
    size = np.abs(knots)
    size[:, 1] = np.sqrt(size[:, 0] * size[:, 2])
    size *= _allowed(knot_ell)
    result = np.empty((len(SPECTRA), len(first), _TAPS + 1))
    for spectrum, place in np.ndindex(result.shape[:2]):
        near = slice(first[place], first[place] + _TAPS)
        row_weight = weight / size[:, spectrum, near.start + _TAPS // 2]
        design = np.c_[knots[:, spectrum, near], np.full(len(knots), offset)] * row_weight[:, None]
        noise = np.diag(np.append(0.1 * np.linalg.norm(size[:, spectrum, near] * row_weight[:, None], axis=0), 0))
        target = np.append(coefficients[:, spectrum, place] * row_weight, np.zeros(_TAPS + 1))
        unit = np.maximum(np.linalg.norm(design, axis=0), 1.0)  # or the offset's column would swamp those of φφ
        result[spectrum, place] = np.linalg.lstsq(np.vstack([design, noise]) / unit, target)[0] / unit
    return result


class CMBScheme(PhysicalScheme):
    """One network for all five spectra. If the solver gives its ``parts``, two more: unlensed spectra and tensors."""

    needs = ("ombh2", "omch2", "H0", "logA", "ns", "tau")

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        cosmos = self.cosmos
        # The share of dark energy and curvature, averaged over four stretches of ln a.
        log_a = cosmos.sight.log_a[:, None]
        history = np.gradient(-log_a, axis=0) * np.exp(log_a * np.array([0, 0.8, 2.5, 7]))
        self.tensors["history"] = history
        self._features: dict[bool, Callable[[Columns], Floats]] = {}

    def features(self, columns: Columns) -> Floats:
        """Return the networks' inputs. Once a departure from the built-in background is trained, θ* follows it."""
        if (departs := "departure.out.bias" in self.tensors) not in self._features:
            angle, extras = departure.of_angle(self.tensors) if departs else None, len(self.extras)

            def row(xp: Namespace, theta: Array, z: Array) -> Array:
                gain = cmb.angle_gain(xp, angle, extras, theta) if angle else 1.0
                return cmb.features(xp, self.cosmos, Dense(self.tensors["history"]), extras, theta, gain)

            self._features[departs] = self.over_rows(row)
        return self._features[departs](columns)

    def admits(self, points: Columns, widened: bool) -> NDArray[np.bool_]:
        """Return which points obey the limits on w + wa and on θ*."""
        low, high = _WIDENED_ANGLE if widened else (cmb.ANGLE.low, cmb.ANGLE.high)
        angle = self.features(points)[:, 0]
        return super().admits(points, widened) & (low <= angle) & (angle <= high)

    def _place_knots(self, sampled: Floats) -> Floats:
        """Lay out the knots and the spline, and return the knots' ℓ."""
        if sampled[-1] < 400 or not np.array_equal(sampled[: DIRECT - 2], np.arange(2, DIRECT)):
            raise InputError(f"a cmb data set needs every ℓ from 2 to {DIRECT - 1}, and must reach ℓ = 400.")
        ell, low = np.arange(sampled[-1] + 1), DIRECT - 2
        position, steps = _even_steps(_spline_density(ell)), _even_steps(_knot_density(ell))
        knot_ell = np.append(ell[2:DIRECT], np.interp(np.arange(round(steps[-1]) + 1), steps, ell))
        centres = np.interp(np.arange(int(position[-1]) + 4) - 1.0, position, ell)
        first = np.clip(np.searchsorted(knot_ell, centres) - _TAPS // 2, low - 3, len(knot_ell) - _TAPS)
        self.tensors |= {"refine_first": np.append(np.arange(low), first), "refine_edges": np.empty(0)}
        self.tensors["multipole_position"] = position
        self.attributes["direct"] = DIRECT
        return knot_ell

    def _fit_refinement(self, prefix: str, table: Table, spectra: Floats, knot_ell: Floats) -> None:
        """Fit the map from the knots to the spline's coefficients. That of the unlensed spectra has no offset."""
        sampled, position, low = table.grids["ell"], self.tensors["multipole_position"], DIRECT - 2
        dense = make_interp_spline(sampled, np.eye(len(sampled)), k=5)(np.arange(DIRECT, len(position))).T
        coefficients = spectra @ smooth_fit(position[DIRECT:], dense, int(position[-1]) + 4)
        weight = np.array([self.recipe.design[name].weight for name in table.region])
        knots = _without_ripple(sampled, spectra, position)(knot_ell)
        maps = np.zeros((1, len(SPECTRA), low + coefficients.shape[-1], _TAPS + 1))
        maps[:, :, :low, 0] = 1
        maps[0, :, low:] = _refinement(
            knot_ell, knots, self.tensors["refine_first"][low:], coefficients, weight, not prefix
        )
        self.tensors |= {f"{prefix}refine": maps[..., :-1].astype(np.float32), f"{prefix}refine_offset": maps[..., -1]}

    def _target(self, name: str, table: Table, spectra: Floats, end: float, unused: dict[str, Any]) -> TrainingTarget:
        """Return the target of some spectra up to the multipole ``end``. Beyond it their curves are zero."""
        sampled = table.grids["ell"]
        warp = _Warp(sampled[-1])
        size = int(cmb.frame_position(np, *warp.placed(sampled[-1]), _WIDENED_ANGLE[1])) + 5
        dense = np.append(np.arange(2, DIRECT), warp.multipoles(np.arange(warp(end), warp(DIRECT), -1 / 3)[::-1]))
        where = warp.placed(dense)
        tt, te, *rest = _without_ripple(sampled, spectra, self.tensors["multipole_position"])(dense).swapaxes(0, 1)
        with np.errstate(invalid="ignore"):
            logs = np.stack([np.log(tt), te / np.sqrt(tt * rest[0]), *np.log(rest)], axis=1)
        angles = self.features(table.parameters)[:, 0]
        used = min(size, int(cmb.frame_position(np, *where, _WIDENED_ANGLE[1]).max()) + 5)
        curves = np.zeros((*logs.shape[:2], size))
        for row, angle in enumerate(angles):
            curves[row, :, :used] = smooth_fit(cmb.frame_position(np, *where, angle), logs[row], used)
        places = np.arange(size) - 1.0
        reached = (places < cmb.frame_position(np, where[0][-1], where[1][-1], angles)[:, None] + 1).mean(axis=0)
        ell = warp.multipoles(places)
        allowed = _ALLOWED[name](ell) * tighter_for_covariance(self.recipe, table, ell)[: logs.shape[1]]
        cuts = tuple(cut for cut in _CUTS if cut < used - 64)
        bands = range(len(cuts) + 1)
        return TrainingTarget(
            name,
            lambda columns: self.features(columns | unused),
            curves,
            allowed / (reached + 0.01) ** 2,
            "separate",
            cuts=cuts,
            teachers=(tuple(bands),) * 3 + ((len(bands),) * len(bands),) * (logs.shape[1] - 3),
        )

    def targets(self, table: Table) -> Iterator[TrainingTarget]:
        """Yield what the networks learn."""
        require_outputs(table, "ell", *SPECTRA)
        framed = np.flatnonzero(
            np.abs(self.features(table.parameters)[:, 0] - np.mean(_WIDENED_ANGLE)) < 0.01 + np.ptp(_WIDENED_ANGLE) / 2
        )
        for target in self._targets(table[framed]):
            yield replace(target, rows=framed[target.rows])

    def _targets(self, table: Table) -> Iterator[TrainingTarget]:
        sampled, outputs = table.grids["ell"], table.outputs
        knot_ell = self._place_knots(sampled)
        self.tensors["knot_position"], self.tensors["knot_stretch"] = _Warp(sampled[-1]).placed(knot_ell)
        total = np.stack([outputs[name] for name in SPECTRA], axis=1)
        self._fit_refinement("", table, total, knot_ell)
        if "tensor_tt" not in outputs:
            yield self._target("spectra", table, total, sampled[-1], {})
            return
        if self.recipe.fixed.get("r"):
            raise InputError("with the solver's `parts`, r must be among the parameters, or 0.")
        tensors = np.stack([*(outputs[f"tensor_{name}"] for name in SPECTRA[:4]), 0 * outputs["pp"]], axis=1)
        yield self._target("spectra", table, total - tensors, sampled[-1], {"r": 0.0})
        unlensed = np.stack([outputs[f"unlensed_{name}"] for name in SPECTRA[:3]], axis=1)
        summed = np.hstack([unlensed, 1e-6 * unlensed[:, 2:], total[:, 4:]]) + tensors  # a trace of EE where BB is 0
        self._fit_refinement("unlensed.", table, summed, knot_ell)
        for name in ("refine", "refine_offset"):  # lensing leaves its own potential as it is
            self.tensors[f"unlensed.{name}"][:, -1] = self.tensors[name][:, -1]
        end = min(sampled[-1], cmb.UNLENSED_LMAX + 600)  # as far as the last multipole's knots go
        yield self._target("unlensed", table, unlensed, end, {"r": 0.0, "Alens": 1.0})
        if "r" in self.recipe.parameters:
            rows, end = table.parameters["r"] > 0, min(sampled[-1], _TENSORS_END)
            self.tensors["tensors.knots"] = 1.0 * (knot_ell <= end)
            scaled = tensors[rows, :4] / table.parameters["r"][rows, None, None]
            yield replace(self._target("tensors", table[rows], scaled, end, {"Alens": 1.0}), rows=rows)

    def residuals(self, emulator: Any, table: Table, noise: Floats | None) -> Iterator[Residual]:
        """Yield each spectrum's error in σ."""
        return cmb_residuals(self.recipe, emulator, table, noise)
