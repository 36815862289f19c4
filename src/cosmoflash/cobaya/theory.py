"""A Cobaya theory that stands in for ``camb``."""

from typing import Any, ClassVar

import numpy as np
from cobaya.log import LoggedError
from cobaya.theories.cosmo import BoltzmannBase
from cobaya.theories.cosmo.boltzmannbase import PowerSpectrumInterpolator

from cosmoflash import parameters
from cosmoflash.cobaya.watching import Watching
from cosmoflash.core.errors import InputError, NotModelledError, OutOfRangeError
from cosmoflash.core.portable import Floats
from cosmoflash.cosmology import camb_settings
from cosmoflash.cosmology.camb_derived import DERIVED
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.emulators import FEEDBACK_NOTE, Emulators
from cosmoflash.cosmology.requests import Request
from cosmoflash.cosmology.suppliers import Emulated
from cosmoflash.observables.expansion import HUBBLE_LENGTH
from cosmoflash.observables.multipoles import from_ell_factor
from cosmoflash.parameters import FEEDBACK, NEUTRINO_COUNT, Reach

_DISTANCES = {
    "Hubble": "hubble",
    "angular_diameter_distance": "angular_diameter_distance",
    "comoving_radial_distance": "comoving_distance",
}
_SPECTRA = ("Cl", "unlensed_Cl")
_GROWTH = ("sigma8_z", "fsigma8")
_WAVENUMBERS = 500
_SPLINE_REDSHIFTS = 4  # Cobaya's interpolator needs as many


class Cosmoflash(Watching, BoltzmannBase):
    """CMB spectra, P(k), distances, growth and derived parameters, in the conventions of Cobaya's ``camb``."""

    emulators: dict[str, str] | None = None
    """A user's files for any of ``cmb``, ``matter`` and ``background``."""
    extra_args: dict[str, Any] | None = None
    """CAMB's. Parameters are applied, accuracy settings are ignored, and other physics must be what was trained."""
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

    def initialize(self) -> None:
        """Load the emulators, and sort ``extra_args``."""
        super().initialize()
        with self._logging_refusals():
            self._supplier = Emulated(Emulators(self.emulators), compile_after=1)
        self._requests: dict[Any, Request] = {}
        self._to_raw: dict[str, tuple[Floats, Floats]] = {}
        self._derived: dict[str, Any] = {}
        self._redshifts: dict[str, Floats] = {}
        settings = dict(self.extra_args or {})
        self._lmax, self._hubble_range = settings.pop("lmax", 2), settings.pop("theta_H0_range", None)
        self._constants = {name: settings.pop(name) for name in list(settings) if self._supplier.emulators.knows(name)}
        if ignored := [name for name in settings if name in camb_settings.ACCURACY or name.startswith("Accuracy.")]:
            self.log.info(
                "The emulators have their own accuracy, so these settings are ignored: %s", ", ".join(ignored)
            )
        self._settings = {name: value for name, value in settings.items() if name not in ignored}
        self._feedback: dict[str, float] = {}
        if "halofit_version" in settings:
            self._settings, self._feedback = camb_settings.split_feedback(
                self._settings, self._supplier.emulators["matter"]
            )

    def get_allow_agnostic(self) -> bool:
        """Take only the parameters that are modelled."""
        return False

    def get_can_support_params(self) -> list[str]:
        """Return every name that the emulators know, but ``hrdrag``, which BAO runs sample beside a dummy H0."""
        known = {*parameters.NAMES, *self._supplier.emulators.further} - {"hrdrag"}
        return [*known, *(name for name, target in self.renames.items() if target in known)]

    def get_can_provide_params(self) -> list[str]:
        """Return the derived parameters."""
        return [name for name in (*DERIVED, *self.renames) if name not in (getattr(self, "input_params", None) or ())]

    def must_provide(self, **requirements: Any) -> None:
        """Prepare for everything requested so far, or say why that cannot be done."""
        super().must_provide(**requirements)
        wanted, supplier = self._must_provide, self._supplier
        with self._logging_refusals():
            for key, request in wanted.items():
                if key in _SPECTRA:
                    self._ask_spectra(key, request)
                elif key[0] == "Pk_grid":
                    self._ask_power(key, request)
                elif request is None and self.translate_param(key) in DERIVED:
                    self._derived[key] = DERIVED[self.translate_param(key)]
                elif key not in (*_DISTANCES, *_GROWTH):
                    raise InputError(
                        f"{key} is not emulated; there are Cl, unlensed_Cl, Pk_grid, Pk_interpolator, "
                        f"{', '.join((*_DISTANCES, *_GROWTH))}."
                    )
            for group, keys, reach in (("distances", _DISTANCES, Reach.GEOMETRY), ("growth", _GROWTH, Reach.MATTER)):
                if asked := [wanted[key]["z"] for key in keys if key in wanted]:
                    self._redshifts[group] = z = np.unique(np.concatenate(asked))
                    self._requests[group] = supplier.request("background", reach, z=z, growth=group == "growth")
            self._places = {
                group: {z: place for place, z in enumerate(z.tolist())} for group, z in self._redshifts.items()
            }

    def _ask_spectra(self, key: str, request: dict[str, int], **options: Any) -> None:
        if lacking := {name.replace("et", "te") for name in request} - set(self._supplier.emulators["cmb"].spectra):
            raise InputError(f"the CMB emulator has no {', '.join(lacking)} spectrum.")
        lmax = int(max(self._lmax * (key == "Cl"), 2, *request.values()))
        options |= {} if key == "Cl" else {"lensed": False}
        self._requests[key] = self._supplier.request("cmb", lmax=lmax, ell_factor=True, **options)
        self._to_raw[key] = from_ell_factor(lmax)

    def _settle_constants(self, given: dict[str, float]) -> None:
        """Fill in what CAMB would assume, and refuse feedback that CAMB would ignore."""
        named = parameters.targets_of((*self._constants, *self._names.values()))
        asked = [name for key in _SPECTRA for name in self._must_provide.get(key) or ()]
        if "tau" not in named and set(asked) == {"pp"}:  # reionisation leaves the lensing potential as it is
            self._constants["tau"] = parameters.TABLE["tau"].typical
            for key in self._to_raw:
                self._ask_spectra(key, self._must_provide[key], spectra="pp")
        if camb_settings.counts_no_neutrinos(self._constants | given):
            self._constants.pop(NEUTRINO_COUNT, None)
        if FEEDBACK not in named:
            self._constants |= self._feedback
        elif not self._feedback:
            camb_settings.non_linear_versions(self._settings, named)
        if (FEEDBACK in named or self._feedback) and "cmb" in self._supplier.emulators.uses:
            self.log.info(FEEDBACK_NOTE)

    def _ask_power(self, key: tuple[Any, ...], request: dict[str, Any]) -> None:
        matter, (nonlinear, *fields) = self._supplier.emulators["matter"], key[1:]
        kinds = {("delta_tot", "delta_tot"): "linear"} | (
            {} if nonlinear else {("delta_nonu", "delta_nonu"): "linear_cb"}
        )
        if tuple(fields) not in kinds or request.get("hubble_units") or request.get("k_hunit"):
            raise InputError("P(k) comes without h units, for delta_tot, or linear for delta_nonu.")
        if request["k_max"] > (reach := matter.k_range[1] * matter.stored["H0"].low / 100):
            raise InputError(
                f"k_max = {request['k_max']:g}/Mpc is beyond the {reach:g}/Mpc that the emulator reaches at every H0."
            )
        kind = camb_settings.non_linear_kind(self._settings, matter) if nonlinear else kinds[tuple(fields)]
        self._k = np.geomspace(matter.k_range[0], matter.k_range[1], _WAVENUMBERS)
        self._requests[key] = self._supplier.request(
            "matter", k=self._k, z=request["z"], kind=kind, large_scales="continue"
        )

    def initialize_with_provider(self, provider: Any) -> None:
        """Refuse, before any point is computed, whatever could never be computed or would have no effect."""
        super().initialize_with_provider(provider)
        emulators, given = self._supplier.emulators, provider.model.parameterization.constant_params()
        self._names = self._inputs(self.renames)
        with self._logging_refusals():
            if twice := self._constants.keys() & self._names.values():
                raise InputError(f"{', '.join(twice)} is both in extra_args and among the parameters.")
            self._settle_constants(given)
            fixed = self._constants | {ours: given[name] for name, ours in self._names.items() if name in given}
            varied = [ours for name, ours in self._names.items() if name not in given]
            self._try_out(fixed, varied)
            emulators.require_modelled(fixed, varied)
            emulators.require_one_background()
            for model, reach in emulators.uses.items():
                camb_settings.require_trained(self._settings, emulators[model], reach)
            if idle := emulators.sources.keys() - {"background", "cmb", "matter"}:
                raise InputError(f"emulators has {', '.join(idle)}; its keys are background, cmb and matter.")
        self._start_watching()

    def _try_out(self, fixed: dict[str, float], varied: list[str]) -> None:
        """Compute everything once, on NumPy, near the data. Only being outside the box can be mended by a sampler."""
        emulators = self._supplier.emulators
        middles = {name: 0.5 * (low + high) for name, (low, high) in emulators.box().items()}
        cosmology = Cosmology(
            fixed
            | {
                name: middles.get(name, 0.0) if name in emulators.further else parameters.typical_value(name)
                for name in varied
            },
            emulators=self._supplier,
        )
        try:
            products, _ = self._compute(cosmology)
            _ = "growth" in products and products["growth"]["sigma8_z"]
        except OutOfRangeError as error:
            if isinstance(error, NotModelledError) or not varied:
                raise

    def _compute(self, cosmology: Cosmology) -> tuple[dict[Any, Any], dict[str, float]]:
        products = {key: request(cosmology) for key, request in self._requests.items()}
        if "distances" in products:
            cosmology.supply_geometry(products["distances"])
        if self._hubble_range and "H0" not in cosmology and "h" not in cosmology:
            camb_settings.require_hubble_within(self._hubble_range, cosmology["H0"])
        return products, {name: function(cosmology) for name, function in self._derived.items()}

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **values: float) -> bool:
        """Compute every product, or reject a point that is outside the trained box."""
        point = {ours: values[name] for name, ours in self._names.items()}
        cosmology = Cosmology(self._constants | point, emulators=self._supplier)
        try:
            products, derived = self._compute(cosmology)
        except OutOfRangeError as error:
            self._visited(error)
            return False
        self._visited(None)
        for key, product in products.items():
            if key[0] == "Pk_grid":
                h = cosmology["h"]
                product = self._k * h, self._must_provide[key]["z"], product / h**3
            state[key] = product
        state["derived_extra"] = {self.renames.get(name, name): value for name, value in derived.items()}
        if want_derived:
            state["derived"] = {name: derived[name] for name in self.output_params}
        state["cosmology"] = cosmology
        return True

    def get_Cl(self, ell_factor: bool = False, units: str = "FIRASmuK2") -> dict[str, Floats]:
        """Return the lensed spectra."""
        return self._spectra("Cl", ell_factor, units)

    def get_unlensed_Cl(self, ell_factor: bool = False, units: str = "FIRASmuK2") -> dict[str, Floats]:
        """Return the unlensed spectra, with any tensors."""
        return self._spectra("unlensed_Cl", ell_factor, units)

    def _spectra(self, key: str, ell_factor: bool, units: str) -> dict[str, Floats]:
        state = self.current_state
        spectra, temperature = state[key], state["cosmology"]["TCMB"]
        scale = (self._cmb_unit_factor(units, temperature) / (1e6 * temperature)) ** 2
        if ell_factor and scale == 1:
            result = {name: spectrum.copy() for name, spectrum in spectra.items()}
        else:
            factor, extra = (1.0, 1.0) if ell_factor else self._to_raw[key]
            factors = {"pp": factor * extra, "ell": 1}
            scaled = factor * scale
            result = {name: spectrum * factors.get(name, scaled) for name, spectrum in spectra.items()}
        return result | {"et": result["te"]} if "te" in result else result

    def get_Pk_interpolator(
        self,
        var_pair: tuple[str, str] = ("delta_tot", "delta_tot"),
        nonlinear: bool = True,
        extrap_kmin: float | None = None,
        extrap_kmax: float | None = None,
    ) -> Any:
        """Return P(z, k). If few redshifts were requested, it is splined through more of them, around those."""
        k, z, _ = self.get_Pk_grid(var_pair, nonlinear)
        if len(z) >= _SPLINE_REDSHIFTS:
            return super().get_Pk_interpolator(var_pair, nonlinear, extrap_kmin, extrap_kmax)
        cosmology, highest = self.current_state["cosmology"], self._supplier.emulators["matter"].z_range[1]
        low, high = max(z[0] - 0.01, 0.0), min(z[-1] + 0.01, highest)
        z = np.linspace(low, high, _SPLINE_REDSHIFTS + int(10 * (high - low)))
        linear = "linear_cb" if "delta_nonu" in var_pair else "linear"
        kind = (
            camb_settings.non_linear_kind(self._settings, self._supplier.emulators["matter"]) if nonlinear else linear
        )
        power = cosmology.matter(k=self._k, z=z, kind=kind, large_scales="continue") / cosmology["h"] ** 3
        return PowerSpectrumInterpolator(z, k, np.log(power), extrap_kmin, extrap_kmax, logP=True)

    def _get_z_dependent(self, quantity: str, z: Any, pool: Any = None) -> Floats:
        group = "growth" if quantity in _GROWTH else "distances"
        try:
            places = [self._places[group][redshift] for redshift in np.asarray(z).ravel().tolist()]
        except KeyError:
            known = self._redshifts.get(group, np.array([np.inf]))
            places = np.abs(known - np.reshape(z, (-1, 1))).argmin(axis=1).tolist()
            if not np.allclose(known[places], z, rtol=1e-5, atol=1e-8):
                raise LoggedError(self.log, "%s was not requested at z = %s.", quantity, z) from None
        values: Floats = self.current_state[group][_DISTANCES.get(quantity, quantity)].take(places)
        return values / (100 * HUBBLE_LENGTH) if quantity == "Hubble" else values
