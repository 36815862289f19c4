"""From each pair's spectrum at the nodes in ℓ to the rows of its statistics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cosmoflash.core.errors import OutOfRangeError
from cosmoflash.core.portable import Array, Floats, Namespace
from cosmoflash.observables.angular.multipoles import spreading
from cosmoflash.observables.angular.statistics import Statistic
from cosmoflash.observables.angular.tracers import Tracer, leg_factor
from cosmoflash.observables.projection import TAIL, require_entries

_CANCELLING = 0.05  # a row is judged against at least this share of the sum of its terms' sizes


class Rows:
    """One matrix for each of the ``pairs``. Each of the ``statistics`` comes with its pair's place among them.

    Attributes
    ----------
    places
        Where each statistic's rows lie in the result.
    """

    def __init__(
        self, nodes: Floats, pairs: Sequence[tuple[Tracer, Tracer]], statistics: Mapping[Any, tuple[int, Statistic]]
    ) -> None:
        blocks: list[list[Floats]] = [[] for _ in pairs]
        spread: dict[bytes, Floats] = {}
        where, self.places, self.count = [], {}, 0
        for key, (pair, (ell, weights, _)) in statistics.items():
            require_entries(len(ell) * len(nodes), "the map to these multipoles")
            if ell.tobytes() not in spread:
                spread[ell.tobytes()] = spreading(nodes, ell)
            one, other = (leg_factor(tracer, ell) for tracer in pairs[pair])
            matrix = spread[ell.tobytes()] * (one * other)[:, None]
            matrix = matrix if weights is None else weights @ matrix
            where.append((pair, sum(map(len, blocks[pair])) + np.arange(len(matrix))))
            blocks[pair].append(matrix)
            self.places[key] = slice(self.count, self.count + len(matrix))
            self.count += len(matrix)
        widest = max(sum(map(len, block)) for block in blocks)
        require_entries(len(blocks) * widest * len(nodes), "the map to these rows")
        stacked = map(np.vstack, blocks)
        self._matrices = np.array([np.pad(matrix, ((0, widest - len(matrix)), (0, 0))).T for matrix in stacked])
        self._order = np.concatenate([pair * widest + places for pair, places in where])

    def _through(self, xp: Namespace, spectra: Array, matrices: Floats) -> Array:
        return xp.matmul(spectra[:, None], matrices).ravel()[self._order]

    def of(self, xp: Namespace, spectra: Array) -> Array:
        """Return all the rows, given a spectrum for each pair."""
        return self._through(xp, spectra, self._matrices)

    def relative_doubts(self, xp: Namespace, sizes: Array, doubts: Array) -> Array:
        """Return the share by which each row is in doubt, given the spectra's sizes and doubts."""
        floor = _CANCELLING * self._through(xp, sizes, np.abs(self._matrices)) + 1e-36
        return abs(self.of(xp, doubts)) / xp.maximum(abs(self.of(xp, sizes)), floor)

    def require_sound(self, shares: Floats) -> None:
        """Refuse the row whose `relative_doubts` are the largest, if they reach `TAIL`."""
        if shares.max() >= TAIL:
            worst = shares.reshape(-1, self.count).max(axis=0).argmax()
            key, place = next(item for item in self.places.items() if item[1].stop > worst)
            raise OutOfRangeError(
                f"row {worst - place.start + 1} of {key} draws on k or z beyond the models' ranges, where the doubt in "
                f"P(k) could move it by a share of {shares.max():.2g}, over {TAIL:g}; cut the small scales."
            )
