"""A Cobaya theory that stands in for ``camb``."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from cobaya.log import LoggedError
from cobaya.theories.cosmo import BoltzmannBase

from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.portable import Floats
from cosmoflash.observables import names
from cosmoflash.observables.camb_names import CAMB_ACCURACY, DERIVED, NON_LINEAR
from cosmoflash.observables.expansion import HUBBLE_LENGTH
from cosmoflash.observables.multipoles import from_ell_factor
from cosmoflash.observables.suite import Suite

_DISTANCES = {
    "Hubble": "hubble",
    "angular_diameter_distance": "angular_diameter_distance",
    "comoving_radial_distance": "comoving_distance",
}
_GROWTH = ("sigma8_z", "fsigma8")
_ALREADY_TRUE = {"num_massive_neutrinos": 1, "dark_energy_model": "ppf", "nnu": 3.044}
_NEEDS = {"sigma8": ("logA", "ns"), "S8": ("logA", "ns"), "As": ("logA",), "logA": ("logA",), "zrei": ("tau",)}
_WAVENUMBERS = 500


class Cosmoflash(BoltzmannBase):
    """CMB spectra, P(k), distances, growth and derived parameters, in the conventions of Cobaya's ``camb``."""

    emulators: dict[str, str] | None = None
    """A user's files for any of ``cmb``, ``matter`` and ``background``."""
    extra_args: dict[str, Any] | None = None
    """CAMB's: ``halofit_version`` and ``lmax`` count, accuracy settings are ignored, and other physics is refused."""
    renames: ClassVar[dict[str, str]] = {
        "omegabh2": "ombh2",
        "omegach2": "omch2",
        "omegal": "omega_de",
        "omegak": "omk",
        "yhe": "YHe",
        "yheused": "YHe",
        "YpBBN": "Y_p",
    }
    speed = 5000
    stop_at_error = True  # a point outside the box is rejected in `calculate`; any other error is a fault

    @contextmanager
    def _at_start_up(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise LoggedError(self.log, "%s", error) from None

    def initialize(self) -> None:
        """Load the emulators, and check ``extra_args``."""
        super().initialize()
        self._rejected: Counter[str] = Counter()
        self._calls = 0
        self._derived = dict[str, Any]()
        self._redshifts = dict[str, Floats]()
        arguments = dict(self.extra_args or {})
        self._lmax = arguments.pop("lmax", 2)
        version = arguments.pop("halofit_version", "mead2020")
        with self._at_start_up():
            self._suite = Suite(self.emulators or {})
            if other := [
                f"{name}: {value}"
                for name, value in arguments.items()
                if name not in CAMB_ACCURACY and _ALREADY_TRUE.get(name) != value
            ]:
                raise InputError(f"extra_args has {', '.join(other)}, which the emulators were not trained with.")
            if version not in NON_LINEAR:
                raise InputError(f"halofit_version must be one of {', '.join(NON_LINEAR)}.")
        self._kind = NON_LINEAR[version]

    def get_allow_agnostic(self) -> bool:
        """Take only the parameters that are modelled."""
        return False

    def get_can_support_params(self) -> list[str]:
        """Return every name that the emulators know."""
        return [
            *names.COSMOLOGY,
            *names.DEFAULTS,
            *names.ALIASES,
            *names.STAND_INS,
            *self._suite.extras,
            "omegabh2",
            "omegach2",
            "omegak",
        ]

    def get_can_provide_params(self) -> list[str]:
        """Return the derived parameters."""
        return [name for name in (*DERIVED, *self.renames) if name not in (getattr(self, "input_params", None) or ())]

    def must_provide(self, **requirements: Any) -> None:
        """Prepare for everything requested so far, or say why that cannot be done."""
        super().must_provide(**requirements)
        wanted, suite = self._must_provide, self._suite
        with self._at_start_up():
            for key, request in wanted.items():
                if key == "Cl":
                    if lacking := {name.replace("et", "te") for name in request} - set(suite.emulators["cmb"].spectra):
                        raise InputError(f"the CMB emulator has no {', '.join(lacking)} spectrum.")
                    lmax = int(max(self._lmax, *request.values()))
                    suite.ask("Cl", "cmb", lmax=lmax, ell_factor=True)
                    self._to_raw = from_ell_factor(lmax)
                elif key[0] == "Pk_grid":
                    self._ask_power(key, request)
                elif request is None and self.translate_param(key) in DERIVED:
                    self._derived[key] = DERIVED[self.translate_param(key)]
                elif key not in (*_DISTANCES, *_GROWTH):
                    raise InputError(
                        f"{key} is not emulated; there are Cl, Pk_grid, Pk_interpolator, "
                        f"{', '.join((*_DISTANCES, *_GROWTH))}."
                    )
            for group, keys in (("distances", _DISTANCES), ("growth", _GROWTH)):
                if asked := [wanted[key]["z"] for key in keys if key in wanted]:
                    self._redshifts[group] = np.unique(np.concatenate(asked))
            if "growth" in self._redshifts:
                suite.ask("growth", "background", z=self._redshifts["growth"])
            late = "sigma8" in self.input_params or not self._derived.keys().isdisjoint(_NEEDS)
            suite.numbers_at(self._redshifts.get("distances"), growth=late)
            self._places = {
                group: {z: place for place, z in enumerate(own.tolist())} for group, own in self._redshifts.items()
            }
            self._require()

    def _ask_power(self, key: tuple[Any, ...], request: dict[str, Any]) -> None:
        matter, fields = self._suite.emulators["matter"], (key[1], *key[2:])
        kinds = {
            (False, "delta_tot", "delta_tot"): "linear",
            (False, "delta_nonu", "delta_nonu"): "linear_cb",
            (True, "delta_tot", "delta_tot"): self._kind,
        }
        if fields not in kinds or request.get("hubble_units") or request.get("k_hunit"):
            raise InputError("P(k) comes without h units, for delta_tot, or linear for delta_nonu.")
        if request["k_max"] > (reach := matter.k_range[1] * matter.stored["H0"].low / 100):
            raise InputError(
                f"k_max = {request['k_max']:g}/Mpc is beyond the {reach:g}/Mpc that the emulator reaches at every H0."
            )
        k = np.geomspace(matter.k_range[0], matter.k_range[1], _WAVENUMBERS)
        self._suite.ask(key, "matter", k=k, z=request["z"], kind=kinds[fields])
        self._k = k

    def _require(self) -> None:
        given = dict.fromkeys(map(self.translate_param, self.input_params))
        self._suite.require(given, sigma8=bool(self._derived.keys() & {"sigma8", "S8"}) or "growth" in self._redshifts)
        if "growth" in self._redshifts and self._redshifts["growth"][-1] > (
            highest := self._suite.emulators["background"].z_range[1]
        ):
            raise InputError(f"growth is modelled only up to z = {highest:g}.")
        have = set(map(self._suite.emulators["background"].signature.target, given.keys() - self._suite.extras))
        for name in (*self._derived, *["sigma8"] * ("growth" in self._redshifts)):
            if missing := set(_NEEDS.get(name, ())) - have:
                raise InputError(f"{name} needs the parameter {' and '.join(sorted(missing))}.")

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **values: float) -> bool:
        """Compute every product, or reject a point that is outside the trained box."""
        self._calls += 1
        try:
            numbers, products = self._suite.compute(
                {self.renames.get(name, name): value for name, value in values.items()}
            )
        except OutOfRangeError as error:
            self._rejected[error.subject] += 1
            self._last_refusal = error
            return False
        h, state["distances"] = numbers["H0"] / 100, numbers
        for key, product in products.items():
            state[key] = (self._k * h, self._must_provide[key]["z"], product / h**3) if key[0] == "Pk_grid" else product
        derived = {name: function(numbers) for name, function in self._derived.items()}
        state["derived_extra"] = {self.renames.get(name, name): value for name, value in derived.items()}
        if want_derived:
            state["derived"] = {name: derived[name] for name in self.output_params}
        return True

    def get_Cl(self, ell_factor: bool = False, units: str = "FIRASmuK2") -> dict[str, Floats]:
        """Return the lensed spectra."""
        spectra = self.current_state["Cl"]
        scale = (self._cmb_unit_factor(units, names.DEFAULTS["TCMB"]) / (1e6 * names.DEFAULTS["TCMB"])) ** 2
        if ell_factor and scale == 1:
            result = {name: own.copy() for name, own in spectra.items()}
        else:
            factor, extra = (1.0, 1.0) if ell_factor else self._to_raw
            factors = {"pp": factor * extra, "ell": 1}
            scaled = factor * scale
            result = {name: own * factors.get(name, scaled) for name, own in spectra.items()}
        return result | {"et": result["te"]} if "te" in result else result

    def _get_z_dependent(self, quantity: str, z: Any, pool: Any = None) -> Floats:
        group = "growth" if quantity in _GROWTH else "distances"
        try:
            places = [self._places[group][own] for own in np.asarray(z).ravel().tolist()]
        except KeyError:
            known = self._redshifts.get(group, np.array([np.inf]))
            places = np.abs(known - np.reshape(z, (-1, 1))).argmin(axis=1).tolist()
            if not np.allclose(known[places], z, rtol=1e-5, atol=1e-8):
                raise LoggedError(self.log, "%s was not requested at z = %s.", quantity, z) from None
        values: Floats = self.current_state[group][_DISTANCES.get(quantity, quantity)].take(places)
        return values / (100 * HUBBLE_LENGTH) if quantity == "Hubble" else values

    def close(self, *arguments: Any) -> None:
        """Say how many points lay outside the trained box."""
        if self._rejected:
            causes = ", ".join(f"{count} for {name}" for name, count in self._rejected.most_common())
            self.log.warning(
                "%d of %d points were outside the trained box and rejected (%s). The last: %s",
                self._rejected.total(),
                self._calls,
                causes,
                self._last_refusal,
            )
