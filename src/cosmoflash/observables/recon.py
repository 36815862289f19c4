"""Multipoles after density-field reconstruction (Chen, Vlah & White 2022, arXiv:2110.05530)."""

from cosmoflash.core.parameters import Parameter
from cosmoflash.observables import inputs
from cosmoflash.observables.rsd import RSD


class Recon(RSD):
    """P0, P2 and P4 of the reconstructed field. ``B1`` is the Lagrangian bias, and ``F`` the Kaiser term's amplitude.

    Its tables have the form of `rsd`'s first six, so it runs through the same forward pass.
    """

    loop_terms = ("1", "B1", "B1*B1", "F", "B1*F", "F*F")
    linear_terms = ()

    def tracer_slots(self) -> list[Parameter]:
        """Return `rsd`'s slots, with B1 and F in the places of b1 and b2, and the other bias terms unused."""
        slots, count = super().tracer_slots(), len(inputs.RSD_BIAS)
        unused = [inputs.held(f"unused {place}", 0.0) for place in range(2, count)]
        return [*(Parameter(name, default=0.0) for name in inputs.RECON_BIAS), *unused, *slots[count:]]
