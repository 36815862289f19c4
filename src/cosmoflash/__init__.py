"""CMB, matter and galaxy power spectra in microseconds."""

from cosmoflash.core.emulator import Emulator
from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.parameters import Parameter
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.observables.loading import load, shipped
from cosmoflash.observables.projection import Projection

__version__ = "0.1.0"
__all__ = ["Cosmology", "Emulator", "InputError", "OutOfRangeError", "Parameter", "Projection", "load", "shipped"]
