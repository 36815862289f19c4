"""CMB, matter and galaxy power spectra in microseconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cosmoflash.core.emulator import Emulator
from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.parameters import Parameter
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.observables.loading import load, shipped
from cosmoflash.observables.projection import Projection

if TYPE_CHECKING:
    from cosmoflash.cosmology.angular_spectra import AngularSpectra
    from cosmoflash.observables.angular.statistics import Statistic
    from cosmoflash.observables.angular.tracers import CMBLensing, Lens, Source

__version__ = "0.2.0"
_ON_DEMAND = {  # these import much of SciPy
    "AngularSpectra": "cosmology.angular_spectra",
    "Statistic": "observables.angular.statistics",
    **dict.fromkeys(("Source", "Lens", "CMBLensing"), "observables.angular.tracers"),
}
__all__ = [
    "AngularSpectra", "CMBLensing", "Cosmology", "Emulator", "InputError", "Lens", "OutOfRangeError", "Parameter",
    "Projection", "Source", "Statistic", "load", "shipped",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)
