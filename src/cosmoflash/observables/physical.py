"""What the emulators with built-in physics share."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from cosmoflash import parameters
from cosmoflash.core.emulator import Emulator
from cosmoflash.core.parameters import Limit, Parameter, Signature
from cosmoflash.core.storage import Contents
from cosmoflash.observables import inputs, stand_ins
from cosmoflash.observables.departure import read_departure
from cosmoflash.observables.expansion import DENSEST, EARLY_DARK_ENERGY, read_cosmos
from cosmoflash.observables.loading import build
from cosmoflash.parameters import COSMOLOGY, LEFT_OUT, Reach

BACKGROUND_HEADS = ("early.", "damping.", "growth.", "reionization.", "departure")


class Physical(Emulator):
    """An emulator whose input vector starts with `COSMOLOGY`, and which carries its own background."""

    reach = Reach.MATTER
    galaxies = False
    optional: tuple[str, ...] = ()
    """Cosmological parameters that only some outputs need."""

    def __init__(self, contents: Contents) -> None:
        super().__init__(contents)
        self.attributes = contents.description["attributes"]
        self.built_in = [name for name in COSMOLOGY if name not in self.attributes.get("learned", ())]
        """The parameters that the physics outside the networks takes into account."""
        self.cosmos = read_cosmos(contents.tensors, cooling=self.attributes.get("cooling", True))
        self.stored = inputs.stored_parameters(contents.description)
        varied = contents.description["parameters"]
        if "YHe" in varied and "YHe" in self.built_in:
            self.stored["YHe"] = inputs.may_be_left_out(self.stored["YHe"])
        self.extras = [name for name in varied if name not in (*self.built_in, "z", "f")]
        self.departure = read_departure(contents.tensors, len(self.extras))

    @property
    def history_limits(self) -> tuple[Limit, ...]:
        """The limits on `expansion.extremes`. Where wa is fixed, the box on w takes the place of that on w + wa."""
        highest = self.attributes["w_plus_wa"] + 1e-7 if "wa" in self.contents.description["parameters"] else 10.0
        return Limit("w + wa", -10.0, highest, "dark energy must fade at early times"), EARLY_DARK_ENERGY, DENSEST

    @property
    def z_range(self) -> tuple[float, float]:
        """The redshifts that the emulator covers."""
        return self.stored["z"].low, self.stored["z"].high

    @cached_property
    def background(self) -> Any:
        """The `background` emulator that this one was built on, with the same neutrinos."""
        tensors = {name: tensor for name, tensor in self.contents.tensors.items() if name.startswith(BACKGROUND_HEADS)}
        return build(Contents(self.contents.description.get("background", self.contents.description), tensors))

    def tracer_slots(self) -> list[Parameter]:
        """Return the slots that follow the cosmology."""
        return [self.stored[name] for name in self.extras]

    def _signature(self) -> Signature:
        known = inputs.unmodelled(self.reach, galaxies=self.galaxies) | self.stored
        unused = {name: Parameter(name, default=0.0) for name in COSMOLOGY if parameters.reach_of(name) > self.reach}
        known |= unused | {name: replace(known[name], optional=True) for name in self.optional}
        slots = [
            known[name] if name in self.built_in else inputs.held(f"built-in {name}", LEFT_OUT[name])
            for name in COSMOLOGY
        ]
        slots += self.tracer_slots()
        inside = {"z", *(slot.name for slot in slots)}
        targets = {parameters.target_of(name) for name in self.attributes["stand_ins"]}
        solvable = {name: stand_in for name, stand_in in parameters.STAND_INS.items() if stand_in.target in targets}
        return Signature(
            tuple(slots),
            {name: parameter for name, parameter in known.items() if name not in inside} | unused,
            parameters.ALIASES,
            {name: (stand_in.target, stand_in.accepted, stand_in.needs) for name, stand_in in solvable.items()},
            partial(stand_ins.solver, self.cosmos),
            inputs.hint,
        )
