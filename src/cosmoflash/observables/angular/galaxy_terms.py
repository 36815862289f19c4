"""The terms that lenses with `cleft` or `heft` bias add to the Limber integrals of their pairs."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from cosmoflash.core.portable import Array, Namespace

MATTER = -1
"""In place of a second lens."""


class Kernels(NamedTuple):
    """One cosmology at the nodes in redshift.

    Attributes
    ----------
    chi, rate
        The transverse distance in Mpc/h, and dz/dχ.
    lensing, local
        Each tracer's lensing kernel, and the factor by which its dN/dz traces the matter.
    once, twice
        The weights of each dN/dz, and of each pair's product.
    """

    chi: Array
    rate: Array
    lensing: Array
    local: Array
    once: Array
    twice: Array


class GalaxyTerms:
    """A lens with the matter that its partner sees, and with its partner's galaxies if that is such a lens too.

    Attributes
    ----------
    spectra
        Each lens with `MATTER`, and then each pair of lenses, by their places among the tracers.
    """

    def __init__(self, lenses: Collection[int], pairs: Sequence[tuple[int, int]]) -> None:
        crossed = [(row, *legs) for row, pair in enumerate(pairs) for legs in (pair, pair[::-1]) if legs[0] in lenses]
        both = [row for row, pair in enumerate(pairs) if all(place in lenses for place in pair)]
        self.spectra = [(place, MATTER) for place in lenses] + [pairs[row] for row in both]
        self._crossed, self._both = np.array(crossed).T, np.array(both, int)
        used = [(lens, MATTER) for _, lens, _ in crossed] + [pairs[row] for row in both]
        spectrum_of, pair_of = np.array(list(map(self.spectra.index, used))), np.append(self._crossed[0], self._both)
        # Each spectrum has a row of weights for each pair that it enters, and rows of zeros up to the longest list.
        entered = [np.unique(pair_of[spectrum_of == spectrum]) for spectrum in range(len(self.spectra))]
        slots = np.array([np.pad(own, (0, max(map(len, entered)) - len(own)), constant_values=-1) for own in entered])
        belongs = np.arange(len(self.spectra))[:, None, None] == spectrum_of
        self._into_spectra = 1.0 * (belongs & (slots[..., None] == pair_of))
        self._into_pairs = 1.0 * (np.arange(len(pairs))[:, None] == slots.ravel())

    def weights(self, xp: Namespace, kernels: Kernels) -> Array:
        """Return each term's weights at the nodes."""
        (chi, rate, lensing, local, once, twice), (pair, lens, other) = kernels, self._crossed
        crossed = once[lens] * lensing[other] + twice[pair] * local[other] * rate
        return xp.concatenate([crossed, twice[self._both] * rate]) / chi**2

    def summed(self, xp: Namespace, weights: Array, power: Array) -> Array:
        """Return each pair's sum of its terms, given the `spectra` with the shape ``(spectra, nodes, multipoles)``."""
        terms = xp.matmul(xp.matmul(self._into_spectra, weights), power)
        return xp.matmul(self._into_pairs, terms.reshape((-1, power.shape[-1])))
