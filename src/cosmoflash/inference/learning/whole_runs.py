"""What one solver run holds: every observable of one cosmology, on the solver's own grids."""

import re
from collections.abc import Mapping

import numpy as np

from cosmoflash import parameters
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.observables.background import DISTANCES, GEOMETRY
from cosmoflash.observables.expansion import GROWTH, HUBBLE_LENGTH, sinh_over_argument
from cosmoflash.observables.matter import KINDS
from cosmoflash.observables.multipoles import SPECTRA
from cosmoflash.training.solvers.grids import cmb_multipoles

Outputs = dict[str, Floats]
AXES = (
    dict.fromkeys(SPECTRA, ("ell",))
    | dict.fromkeys(DISTANCES[:3], ("z",))
    | dict.fromkeys(GROWTH, ("z_growth",))
    | dict.fromkeys(KINDS, ("z_growth", "k"))
)
"""The grids of each output that is not one number."""
GRIDS = ("ell", "z", "z_growth", "k")
INPUTS = ("H0", "ombh2", "omch2", "omk", "logA")
NUMBERS = tuple(name for name in (*GEOMETRY, "sigma8", "zrei") if name not in (*INPUTS, "hrdrag", "omegamh2"))
"""Those that are neither inputs nor products of others."""
_PRODUCTS = (*DISTANCES[3:], "hrdrag", "omegamh2", "S8")
_MOST_NODES = {"z": 120, "z_growth": 40, "k": 500}


def made_from(number: str) -> set[str]:
    """Return the outputs that a derived number needs."""
    return {"S8": {"sigma8", "omegam"}, "hrdrag": {"rdrag"}}.get(number, {number} - set(INPUTS))


def further_numbers(outputs: Outputs) -> tuple[str, ...]:
    """Return the derived numbers that only this solver has."""
    return tuple(name for name in outputs if name not in (*AXES, *GRIDS, *NUMBERS))


def _kept_nodes(name: str, grid: Floats) -> Floats:
    """Return the places of enough nodes to interpolate between, since each costs time in every sample."""
    if grid.ndim != 1 or len(grid) < 4 or (np.diff(grid) <= 0).any() or grid[0] < 0 or (name == "k" and grid[0] == 0):
        raise InputError(f"the solver's {name} must be at least four increasing numbers, and none negative.")
    if name == "ell":
        if (grid % 1).any() or 2 not in grid:
            raise InputError("the solver's ell must be whole numbers, with 2 among them.")
        wanted = cmb_multipoles(int(grid[-1]))
    elif len(grid) <= _MOST_NODES[name]:
        wanted = grid
    else:
        shift = name != "k"
        wanted = np.geomspace(grid[0] + shift, grid[-1] + shift, _MOST_NODES[name]) - shift
    return np.unique(np.searchsorted(grid[:-1], wanted))


def _require_usable(name: str, values: Floats, given: Mapping[str, Floats]) -> None:
    if name in AXES:
        if missing := [axis for axis in AXES[name] if axis not in given]:
            raise InputError(f"the solver returns {name} without its grid {missing[0]}.")
        if values.shape != (shape := tuple(len(given[axis]) for axis in AXES[name])):
            raise InputError(
                f"the solver's {name} has shape {values.shape}, and its {' by '.join(AXES[name])} make {shape}."
            )
    elif values.ndim or not re.fullmatch(r"[A-Za-z]\w*", name):
        raise InputError(
            f"the solver's output {name!r} is neither one number under a plain name nor one of {', '.join(AXES)}."
        )


def checked_outputs(point: Mapping[str, float], returned: Mapping[str, Floats]) -> Outputs:
    """Return a run's outputs on thinned grids, with what follows from them added and what repeats them left out."""
    given = {name: values for name, values in returned.items() if name not in _PRODUCTS and name not in point}
    if "z" in given:
        given.setdefault("z_growth", given["z"])
    kept = {name: _kept_nodes(name, given[name]) for name in GRIDS if name in given}
    outputs = {name: given[name][places] for name, places in kept.items()}
    for name, values in given.items():
        if name not in GRIDS and (name in NUMBERS or name not in parameters.NAMES):
            _require_usable(name, values, given)
            outputs[name] = values[np.ix_(*(kept[axis] for axis in AXES[name]))] if name in AXES else values
    if "comoving_distance" in outputs:
        radial = outputs["comoving_distance"]
        bending = point.get("omk", 0.0) * (point["H0"] * radial / (100 * HUBBLE_LENGTH)) ** 2
        outputs.setdefault("transverse_distance", radial * sinh_over_argument(bending))
    if "sigma8_z" in outputs and outputs["z_growth"][0] == 0:
        outputs.setdefault("sigma8", outputs["sigma8_z"][0])
    if not 0.002 < outputs.get("thetastar", 0.01) < 0.2:
        raise InputError(f"the solver's thetastar is {outputs['thetastar']:g}; it is in radians, near 0.0104.")
    if "tt" in outputs and not 10 < outputs["tt"].max() < 1e6:
        raise InputError(f"the solver's tt peaks at {outputs['tt'].max():.3g}; it is ℓ(ℓ+1)C_ℓ/2π in µK², near 6000.")
    return outputs


def value_of(name: str, point: Mapping[str, float], outputs: Outputs) -> float:
    """Return a run's value of one of its inputs, or of a stand-in for one."""
    if name == "S8":
        return float(outputs["sigma8"] * (outputs["omegam"] / 0.3) ** 0.5)
    if name == "hrdrag":
        return float(outputs["rdrag"] * point["H0"] / 100)
    return float(point[name] if name in point else outputs[name])
