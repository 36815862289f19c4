"""The sections that the standard library's ``camb`` module writes, in its units."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cosmoflash.core.portable import Floats
from cosmoflash.cosmology import camb_settings
from cosmoflash.cosmology.camb_derived import DERIVED, THERMAL
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.emulators import FEEDBACK_NOTE
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.cosmosis.reading import COSMOLOGY, Options
from cosmoflash.observables.expansion import HUBBLE_LENGTH
from cosmoflash.observables.multipoles import from_ell_factor
from cosmoflash.parameters import NEUTRINO_COUNT, Reach

Sections = dict[str, dict[str, Any]]
_WRITTEN = {
    "h0": "h",
    "hubble": "H0",
    "omnuh2": "omnuh2",
    "n_eff": "N_eff",
    "omega_b": "omegab",
    "omega_c": "omegac",
    "omega_nu": "omeganu",
    "omega_m": "omegam",
    "ommh2": "omegamh2",
}
_SPEED_OF_LIGHT = 100 * HUBBLE_LENGTH
_LINEAR_KINDS = {"delta_tot": ("matter_power", "linear"), "delta_nonu": ("cdm_baryon_power", "linear_cb")}
_TOP_HAT_K = np.geomspace(1e-3, 10, 240)
_SLOPE_STEP = 0.9  # a power law goes on with the slope between this share of kmax and kmax


def _distances(found: Mapping[str, Any], z: Floats) -> dict[str, Floats]:
    across, rate = found["transverse_distance"], found["hubble"] / _SPEED_OF_LIGHT
    volume = np.cbrt(across**2 * z / rate)
    with np.errstate(divide="ignore"):
        modulus, scale = 5 * np.log10(found["luminosity_distance"]) + 25, found["rdrag"] / volume
    return {
        "z": z,
        "a": 1 / (1 + z),
        "D_C": found["comoving_distance"],
        "D_M": across,
        "D_A": found["angular_diameter_distance"],
        "D_L": found["luminosity_distance"],
        "D_V": volume,
        "MU": modulus,
        "H": rate,
        "rs_DV": scale,
        "F_AP": across * rate,
    }


def _sigma_12(power: Floats, h: float) -> float:
    """Return the linear fluctuation in spheres of 12 Mpc, from P at `_TOP_HAT_K`."""
    x = _TOP_HAT_K * 12 * h
    integrand = power * _TOP_HAT_K**3 * (3 * (np.sin(x) - x * np.cos(x)) / x**3) ** 2
    return float(np.sqrt(integrand.sum() * np.log(_TOP_HAT_K[1] / _TOP_HAT_K[0]) / (2 * np.pi**2)))


class Products:
    """The requests of one mode, and the sections that they fill. A request beyond the emulators is refused here."""

    def __init__(self, options: Options, supplier: Supplier) -> None:
        self.feedback: dict[str, float] = {}
        """CAMB's default for the baryonic feedback, if the options turn that on."""
        if "matter" in options.models:
            settings, self.feedback = camb_settings.split_feedback(options.settings, supplier.emulators["matter"])
            options = replace(options, settings=settings)
        if self.feedback and "cmb" in options.models:
            print(f"cosmoflash: {FEEDBACK_NOTE}", file=sys.stderr)
        self.options, request = options, supplier.request
        self._background = request("background", z=options.z_background, growth=False)
        if "cmb" in options.models:
            self._cmb = request("cmb", lmax=options.lmax, ell_factor=True)
        if "matter" in options.models:
            self._growth = request("background", Reach.MATTER, z=options.z)
            self._inside = options.k <= options.k_computed * (1 + 1e-9)
            k = np.append(
                options.k[self._inside],
                [_SLOPE_STEP * options.k_computed, options.k_computed] * (not self._inside.all()),
            )
            kinds = {"linear", *(_LINEAR_KINDS[name][1] for name in options.power_spectra)}
            power = partial(request, "matter", k=k, z=options.z, large_scales="continue")
            self._linear = {kind: power(kind=kind) for kind in kinds}
            self._today = request("matter", k=_TOP_HAT_K, z=options.z[0])
            if options.non_linear:
                kind = camb_settings.non_linear_kind(options.settings, supplier.emulators["matter"])
                self._non_linear = power(kind=kind)

    def _geometry(self, cosmology: Cosmology) -> Sections:
        options, found = self.options, self._background(cosmology)
        cosmology.supply_geometry(found)
        numbers = {key: DERIVED[name](cosmology) for key, name in _WRITTEN.items()}
        numbers["omega_lambda"] = 1 - found["omegam"] - cosmology["omk"]
        massive = int(cosmology[NEUTRINO_COUNT]) if cosmology["mnu"] > 0 else 0
        massless = max(cosmology["nnu"] - massive * 3.044 / 3, 0.0)
        numbers |= {
            "num_nu_massive": massive,
            "massive_nu": massive,
            "num_nu_massless": massless,
            "massless_nu": massless,
        }
        distances: dict[str, Any] = {
            name: values
            for name, values in _distances(found, options.z_background).items()
            if options.with_bao or name not in ("rs_DV", "F_AP")
        }
        distances |= {name: DERIVED[name](cosmology) for name in THERMAL}
        distances |= {"rs_zdrag": found["rdrag"], "nz": len(options.z_background)}
        distances["cmbshift"] = 1e3 * found["DAstar"] * found["omegam"] ** 0.5 * found["H0"] / _SPEED_OF_LIGHT
        if options.with_chistar:
            distances["chistar"] = found["chistar"]
        return {COSMOLOGY: numbers, "distances": distances}

    def _continued(self, power: Floats) -> Floats:
        if self._inside.all():
            return power
        slope = np.log(power[:, -2:-1] / power[:, -1:]) / np.log(_SLOPE_STEP)
        return np.hstack(
            [power[:, :-2], power[:, -1:] * (self.options.k[~self._inside] / self.options.k_computed) ** slope]
        )

    def _matter(self, cosmology: Cosmology) -> tuple[Sections, dict[str, Floats]]:
        options, growth = self.options, self._growth(cosmology)
        linear = {kind: request(cosmology) for kind, request in self._linear.items()}
        boost = self._non_linear(cosmology) / linear["linear"] if options.non_linear else None
        grids = {}
        for section, kind in map(_LINEAR_KINDS.__getitem__, options.power_spectra):
            grids[f"{section}_lin"] = self._continued(linear[kind])
            if boost is not None:  # CAMB gives every field the boost of the total
                grids[f"{section}_nl"] = self._continued(linear[kind] * boost)
        distances, largest, sigma8 = _distances(growth, options.z), linear["linear"][:, 0], growth["sigma8_z"]
        rates = {name: distances[name] for name in ("z", "a", "rs_DV", "F_AP")} | {
            "sigma_8": sigma8,
            "fsigma_8": growth["fsigma8"],
            "f_z": growth["fsigma8"] / sigma8,
            "H": growth["hubble"],
            "DA": distances["D_A"],
            "d_z": np.sqrt(largest / largest[0]),
        }
        numbers = {
            "sigma_8": growth["sigma8"],
            "S_8": growth["S8"],
            "sigma_12": _sigma_12(self._today(cosmology), growth["H0"] / 100),
        }
        return {"growth_parameters": rates, COSMOLOGY: numbers}, grids

    def write(self, block: Any, cosmology: Cosmology) -> None:
        """Compute everything, and only then write it."""
        parts, grids = [self._geometry(cosmology)], dict[str, Floats]()
        if self.options.hubble_range and "cosmomc_theta" in cosmology:
            camb_settings.require_hubble_within(self.options.hubble_range, cosmology["H0"])
        if "cmb" in self.options.models:
            spectra = self._cmb(cosmology)
            if "pp" in spectra:
                spectra["pp"] *= from_ell_factor(spectra["ell"][-1])[1]  # ℓ(ℓ+1)/2π, like the other spectra
            parts.append({"cmb_cl": {name: values[2:] for name, values in spectra.items()}})
        if "matter" in self.options.models:
            sections, grids = self._matter(cosmology)
            parts.append(sections)
        if self.options.models:
            parts.append({COSMOLOGY: {"A_s": cosmology["As"]}})
        for section, power in grids.items():
            block.put_grid(section, "z", self.options.z, "k_h", self.options.k, "p_k", np.ascontiguousarray(power))
        for section, entries in (item for part in parts for item in part.items()):
            for name, value in entries.items():
                is_array = isinstance(value, np.ndarray) and value.ndim
                block[section, name] = (
                    np.ascontiguousarray(value) if is_array else value if isinstance(value, int) else float(value)
                )
