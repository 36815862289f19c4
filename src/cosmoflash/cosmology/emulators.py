"""The emulators of one calculation, and the one background that they share."""

from collections.abc import Iterable, Mapping
from typing import Any

from cosmoflash import parameters
from cosmoflash.core.emulator import Emulator
from cosmoflash.core.errors import InputError
from cosmoflash.core.parameters import LARGEST, InputLayout
from cosmoflash.core.portable import NUMPY
from cosmoflash.cosmology.camb_settings import changes_geometry
from cosmoflash.observables.inputs import TRACER_NAMES
from cosmoflash.observables.loading import load
from cosmoflash.observables.physical import Physical
from cosmoflash.parameters import FEEDBACK, NEUTRINO_COUNT, Reach

MODELS = ("cmb", "rsd", "recon", "cleft", "heft", "matter", "background")
FEEDBACK_NOTE = "baryonic feedback acts on the matter spectrum alone, and not on the lensing of the CMB"


def cosmological_inputs(emulator: Emulator) -> list[str]:
    """Return the cosmological parameters that an emulator varies."""
    return [name for name in emulator.parameters if name not in TRACER_NAMES]


class Emulators:
    """The shipped emulators, or a user's in their places. Each is loaded when it is first wanted.

    Attributes
    ----------
    uses
        How far the results reach that have been asked of each model.
    complete
        Whether no other model will be asked for anything.
    further
        The parameters of a user's emulators that the table lacks.
    held
        The values at which a user's emulators hold parameters. Every other part of the calculation takes them too.
    """

    def __init__(self, sources: Mapping[str, Any] | None = None) -> None:
        self.sources = dict(sources or {})
        if unknown := self.sources.keys() - set(MODELS):
            raise InputError(f"emulators has {', '.join(map(str, unknown))}; its keys are among {', '.join(MODELS)}.")
        self._loaded: dict[str, Any] = {}
        self.uses: dict[str, Reach] = {}
        self.complete = False
        given = [self[model] for model in self.sources]
        self.held: dict[str, float] = {
            name: value
            for emulator in given
            for name, value in emulator.contents.description.get("fixed", {}).items()
            if name not in ("z", *TRACER_NAMES) and value != parameters.DEFAULTS.get(name)
        }
        varied = {name for emulator in given for name in cosmological_inputs(emulator)}
        self.further = frozenset(varied | self.held.keys()) - parameters.NAMES

    def __getitem__(self, model: str) -> Any:
        """Return the emulator of a model."""
        if model == "background" and model not in self.sources:
            given = (self[other] for other in MODELS[:-1] if other in self.sources)
            if carriers := [emulator for emulator in given if isinstance(emulator, Physical)]:
                return min(carriers, key=lambda emulator: not emulator.departure).background
        if model not in self._loaded:
            source = self.sources.get(model, model)
            emulator = source if isinstance(source, Emulator) else load(source)
            if emulator.model.removeprefix("plain-") != model:
                raise InputError(f"the emulator given for {model} is of the model {emulator.model}.")
            self._loaded[model] = emulator
        return self._loaded[model]

    def use(self, model: str, reach: Reach) -> Any:
        """Return an emulator, and note that results are asked of it."""
        self.uses[model] = max(reach, self.uses.get(model, reach))
        return self[model]

    def settle_neutrinos(self) -> None:
        """Give the whole calculation `heft`'s three massive neutrinos, if that model is in use."""
        if "heft" in self.uses and (slot := self["heft"].stored.get(NEUTRINO_COUNT)):
            self.held.setdefault(NEUTRINO_COUNT, slot.low)

    def leaves_out_feedback(self, model: str) -> bool:
        """Return whether a model goes without the baryonic feedback that `matter` has, although it lenses the CMB."""
        may_act = "matter" in self.uses or not self.complete
        return model == "cmb" and may_act and FEEDBACK not in self[model].parameters

    def knows(self, name: str) -> bool:
        """Return whether a name is cosmological."""
        return name in parameters.NAMES or name in self.further

    def background_gives(self, number: str, *, solving: bool = False) -> bool:
        """Return whether the background gives ``omegam``, an angle or ``sigma8`` rightly for the user's emulators.

        One that departs from the built-in physics gives them, but is no use for ``solving`` for a stand-in.
        """
        return all(
            number in emulator.signature.stand_ins or (bool(emulator.departure) and not solving)
            if isinstance(emulator, Physical)
            else emulator.parameters.keys() <= set(parameters.COSMOLOGY)
            for emulator in map(self.__getitem__, self.sources)
        )

    def require_background_for(self, number: str, stand_in: str = "") -> None:
        """Refuse a stand-in that would be solved for wrongly; or a derived number, which goes with a ``stand_in``."""
        if not self.background_gives(stand_in or number, solving=not stand_in):
            remedy = "" if stand_in else f" Give {parameters.target_of(number)}."
            raise InputError(
                f"{number} is not known with an emulator whose physics goes beyond the built-in background.{remedy}"
            )

    def require_one_background(self) -> None:
        """Refuse models in use that were trained on different expansion histories."""
        changes = {model: changes_geometry(self[model]) for model in self.uses}
        for model, settings in changes.items():
            if other := next((other for other in changes if changes[other] != settings), None) if settings else None:
                raise InputError(
                    f"the {model} emulator was trained with {', '.join(settings)}, and the {other} emulator was not."
                )

    def require_modelled(self, fixed: Mapping[str, float], varied: Iterable[str]) -> None:
        """Refuse a parameter that affects a model in use, unless that model varies it or holds it at this value."""
        self.complete = True
        given = parameters.targets_of((*fixed, *varied))
        fixed = {name: value for name, value in self.held.items() if name not in given} | dict(fixed)
        for model, reach in self.uses.items():
            signature = self[model].signature
            slots = {slot.name: slot for slot in (*signature.bystanders.values(), *signature.slots)}
            for name in (*fixed, *varied):
                if parameters.reach_of(name) > reach or parameters.is_stand_in(name):
                    continue
                if name == FEEDBACK and self.leaves_out_feedback(model):
                    continue
                try:
                    slot = slots[signature.target(name)]
                except InputError:
                    raise InputError(f"{name} is not modelled by the {model} emulator.") from None
                if name in fixed:
                    layout = InputLayout(signature.with_only(slot), (name,))
                    layout.refuse(layout.slots, NUMPY.array(layout.arrange(NUMPY, [fixed[name]])), fixed)
                elif slot.low == slot.high:
                    raise InputError(f"{name} is not modelled; the {model} emulator {slot.restriction()}.")
                elif slot.ends_only:
                    raise InputError(f"{name} cannot be sampled; the {model} emulator {slot.restriction()}.")

    def required(self) -> set[str]:
        """Return the parameters without a default that the models in use cannot do without."""
        return {
            name
            for model, reach in self.uses.items()
            for name, slot in self[model].parameters.items()
            if slot.default is None and not slot.optional and parameters.reach_of(name) <= reach
        } - self.held.keys()

    def box(self) -> dict[str, tuple[float, float]]:
        """Return the range of each parameter in which every model in use that it affects was trained."""
        box: dict[str, tuple[float, float]] = {}
        for model, reach in self.uses.items():
            emulator = self[model]
            for name in cosmological_inputs(emulator):
                if parameters.reach_of(name) <= reach:
                    low, high = box.get(name, (-LARGEST, LARGEST))
                    box[name] = max(low, emulator.parameters[name].low), min(high, emulator.parameters[name].high)
        return box
