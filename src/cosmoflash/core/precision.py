"""Keep the constants of float32 and float64 traces apart.

JAX remembers its conversion of a NumPy array by the array's identity, and reuses it after the x64 setting has changed.
So whatever a user can call with JAX arrays serves float64 itself, and float32 through a deep copy.
"""

import copy
import sys
from functools import cached_property
from typing import Self


class TwoPrecisions:
    """A mix-in for an object whose deep copy, made through ``__reduce__``, shares no array with it."""

    @cached_property
    def _float32(self) -> Self:
        twin = copy.deepcopy(self)
        twin.__dict__["_float32"] = twin
        return twin

    def in_jax_precision(self) -> Self:
        """Return the object to trace under JAX's present setting."""
        return self if sys.modules["jax"].enable_x64.value else self._float32
