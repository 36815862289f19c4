"""A theory function for candl (Balkenhol et al. 2024, arXiv:2401.13433)."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from cosmoflash.core.emulator import Emulator
from cosmoflash.core.files import PathLike
from cosmoflash.core.portable import Array
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.suppliers import Emulated


def theory_function(emulator: PathLike | Emulator = "cmb") -> Callable[..., dict[str, Array]]:
    """Return candl's ``pars_to_theory_specs(pars, ell_high_cut, ell_low_cut=2)``, which JAX can differentiate.

    candl passes its nuisance parameters in the same mapping, so names that are not cosmological are left alone.
    """
    supplier = Emulated(Emulators({"cmb": emulator}), compile_after=1)
    supplier.emulators.complete = True

    def pars_to_theory_specs(pars: Mapping[str, Any], ell_high_cut: int, ell_low_cut: int = 2) -> dict[str, Array]:
        found = Cosmology.of_point(pars, supplier).cmb(lmax=int(ell_high_cut), ell_factor=True)
        spectra = {
            name if name in ("ell", "pp") else name.upper(): values[..., int(ell_low_cut) :]
            for name, values in found.items()
        }
        return spectra | ({"kk": math.pi / 2 * spectra["pp"]} if "pp" in spectra else {})

    return pars_to_theory_specs
