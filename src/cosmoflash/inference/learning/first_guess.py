"""What the emulators predict on a solver's grids, for any values of any parameters."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from cosmoflash import parameters
from cosmoflash.core.portable import Array, Dense
from cosmoflash.core.prepared import Prepared, namespace_of
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.inference.learning.whole_runs import AXES, Outputs
from cosmoflash.observables.background import DISTANCES, LAST_SCATTERING
from cosmoflash.observables.expansion import GROWTH
from cosmoflash.observables.multipoles import SPECTRA
from cosmoflash.parameters import STAND_INS, TABLE

Point = Mapping[str, Array]
Guess = Callable[[Point], dict[str, Array]]
MATCHED = "the emulators' H0 with the same thetastar"
"""The CMB is guessed at this H0, so that the peaks are in their places and the correction is smooth."""
ANGLES = ("thetastar", "cosmomc_theta")
_OVERSHOOT = 0.25  # of a range; networks extrapolate smoothly about this far


def _levelled(value: Array, low: float, high: float, under: float, over: float) -> Array:
    """Return a value that levels off smoothly at ``under`` below one end, and at ``over`` above the other."""
    lib = namespace_of(value).library
    below, above = lib.minimum(value - low, 0), lib.maximum(value - high, 0)
    return value - below - above + under * lib.tanh(below / (under + 1e-30)) + over * lib.tanh(above / over)


def with_typical_values(point: Point) -> dict[str, Array]:
    """Return a point with every parameter that a solver needs. Those added do not affect the analysis."""
    taken = set(map(parameters.target_of, point))
    return {name: row.typical for name, row in TABLE.items() if name in parameters.REQUIRED - taken} | dict(point)


def near_box(emulator: Any, point: Point) -> dict[str, Array]:
    """Return the parameters that an emulator varies, and any stand-ins, never far beyond its box."""
    near = {name: value for name, value in point.items() if name in STAND_INS}
    for name, slot in emulator.parameters.items():
        if name in point:
            over = _OVERSHOOT * (slot.high - slot.low)
            near[name] = _levelled(
                point[name], slot.low, slot.high, over if slot.low < 0 else min(over, 0.9 * slot.low), over
            )
    if "wa" in near and (highest := getattr(emulator, "attributes", {}).get("w_plus_wa")) is not None:
        w = near.get("w", parameters.DEFAULTS["w"])
        near["wa"] = _levelled(w + near["wa"], -1e3, highest, 1.0, 0.3) - w
    return near


class FirstGuess:
    """The emulators' outputs on the grids of an ``example`` run. Beyond an emulator's own grid they are constant."""

    def __init__(self, emulators: Emulators, example: Outputs) -> None:
        self._emulators, self._example = emulators, example
        self._background = emulators["background"]

    @cached_property
    def _solver(self) -> Prepared:
        prepared: Prepared = self._background.prepare_solver()
        return prepared

    def solved(self, values: Point) -> dict[str, Array]:
        """Return H0, omch2 and logA as the emulators solve for any stand-ins, and that H0 as `MATCHED`."""
        values = with_typical_values(values)
        if not STAND_INS.keys().isdisjoint(values):
            values = self._solver.unchecked(near_box(self._background, values)) | values
        return {name: values[name] for name in ("H0", "omch2", "logA")} | {MATCHED: values["H0"]}

    def matched(self, point: Point, angle: float) -> float:
        """Return `MATCHED` for a real run."""
        near = near_box(self._emulators["cmb"], point) if "cmb" in self._emulators.uses else dict(point)
        del near["H0"]
        return float(self.solved(near | {"thetastar": angle})["H0"])

    def _redshifts(self, name: str, needs: Mapping[str, int], highest: float) -> Any:
        return np.minimum(self._example[AXES[name][0]][: needs[name]], highest) if name in AXES else None

    def background(self, needs: Mapping[str, int], *, growth: bool) -> Guess:
        """Return the guess of some numbers and of some functions of one grid of redshifts."""
        emulator, longest = self._background, max(needs, key=needs.__getitem__)
        highest = emulator.z_range[1] if longest in GROWTH else LAST_SCATTERING
        prepared = emulator.prepare(z=self._redshifts(longest, needs, highest), growth=growth)
        numbers = emulator.prepare(growth=False)

        def guess(point: Point) -> dict[str, Array]:
            found = prepared.unchecked(near_box(emulator, point))
            if not needs.keys().isdisjoint(ANGLES):
                matched = numbers.unchecked(near_box(emulator, {**point, "H0": point[MATCHED]}))
                found.update({name: matched[name] for name in ANGLES})
            return {
                name: found[name][: needs[name]] if name in (*DISTANCES, *GROWTH) else found[name] for name in needs
            }

        return guess

    def cmb(self, needs: Mapping[str, int]) -> Guess:
        """Return the guess of some spectra. TE brings TT and EE, which set its scale."""
        emulator = self._emulators["cmb"]
        names = [name for name in SPECTRA if name in needs or ("te" in needs and name in ("tt", "ee"))]
        ell = np.minimum(self._example["ell"][: max(needs.values())], emulator.lmax).astype(int)
        form = emulator.linear_form(names, int(ell[-1]))
        matrix, offset = form.matrix[..., ell], form.offset[:, ell]

        def guess(point: Point) -> dict[str, Array]:
            rows = form.coefficients.unchecked(near_box(emulator, {**point, "H0": point[MATCHED]}))
            return {
                name: namespace_of(rows).dot(rows[row], Dense(matrix[row])) + offset[row]
                for row, name in enumerate(names)
            }

        return guess

    def matter(self, kind: str, needs: Mapping[str, int]) -> Guess:
        """Return the guess of one kind of P(k)."""
        emulator = self._emulators["matter"]
        k, z = np.clip(self._example["k"], *emulator.k_range), self._redshifts(kind, needs, emulator.z_range[1])
        prepared = emulator.prepare(k=k, z=z, kind=kind, large_scales="continue")
        return lambda point: {kind: prepared.unchecked(near_box(emulator, point))}
