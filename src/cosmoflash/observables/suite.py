"""Several emulators evaluated at one cosmology, as a Boltzmann code is. The plug-ins are thin layers on this."""

from collections.abc import Mapping
from typing import Any

from cosmoflash.core.errors import InputError
from cosmoflash.core.parameters import Plan
from cosmoflash.core.prepared import Prepared
from cosmoflash.observables import names
from cosmoflash.observables.loading import load
from cosmoflash.observables.physical import Physical


class Suite:
    """The `background`, `cmb` and `matter` emulators, or a user's files in their places."""

    def __init__(self, files: Mapping[str, str]) -> None:
        if unknown := files.keys() - {"background", "cmb", "matter"}:
            raise InputError(f"emulators has {', '.join(unknown)}; its keys are background, cmb and matter.")
        self.emulators = {role: load(files.get(role, role)) for role in ("background", "cmb", "matter")}
        for role, emulator in self.emulators.items():
            if emulator.model.removeprefix("plain-") != role:
                raise InputError(f"the emulator given for {role} is of the model {emulator.model}.")
        self.extras = {name for emulator in self.emulators.values() for name in emulator.parameters} - set(
            names.COSMOLOGY
        )
        self._harmless = (self.extras & set(names.SPECTRAL_EXTRAS)) - self.emulators["background"].parameters.keys()
        self.products: dict[Any, tuple[str, Prepared]] = {}
        self._background = self.emulators["background"].prepare()

    def ask(self, key: Any, role: str, **options: Any) -> None:
        """Add a product, which `compute` returns under ``key``."""
        self.products[key] = role, self.emulators[role].prepare(**options)

    def numbers_at(self, z: Any, *, growth: bool) -> None:
        """Let the background's numbers come with the distances at ``z``, which saves a call."""
        self._background = self.emulators["background"].prepare(z=z, growth=growth)

    def require(self, given: Mapping[str, Any], *, sigma8: bool) -> None:
        """Refuse, before any point is computed, names that an emulator in use does not know or cannot do without."""
        for role in {role for role, _ in self.products.values()}:
            emulator = self.emulators[role]
            Plan(
                emulator.signature, tuple(self._for(role, {names.STAND_INS.get(name, (name,))[0]: 0 for name in given}))
            )
            holds = (
                emulator.signature.stand_ins
                if isinstance(emulator, Physical)
                else ()
                if self.extras
                else names.STAND_INS
            )
            if beyond := ({*given, *["sigma8"] * sigma8} & names.STAND_INS.keys()) - set(holds):
                raise InputError(
                    f"{', '.join(beyond)} is not known for this {role} emulator, "
                    "whose physics goes beyond the built-in background."
                )
        Plan(self._background.signature, tuple(self._for("background", given)))

    def _for(self, role: str, point: Mapping[str, Any]) -> Mapping[str, Any]:
        """Keep a user's further parameters from the built-in background, if they cannot move it."""
        if role != "background" or not self._harmless:
            return point
        return {name: value for name, value in point.items() if name not in self._harmless}

    def compute(self, point: Mapping[str, float]) -> tuple[dict[str, Any], dict[Any, Any]]:
        """Return the background's numbers beside the inputs, and each product. Any stand-in is solved once."""
        numbers = self._background(self._for("background", point))
        if not names.STAND_INS.keys().isdisjoint(point):
            targets = {name: names.STAND_INS[name][0] for name in point if name in names.STAND_INS}
            point = {
                targets.get(name, name): numbers[targets[name]] if name in targets else value
                for name, value in point.items()
            }
        products = {key: prepared(self._for(role, point)) for key, (role, prepared) in self.products.items()}
        return {**names.DEFAULTS, "nnu": point.get("Neff", names.DEFAULTS["nnu"]), **point, **numbers}, products
