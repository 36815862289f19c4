"""P_gg and P_gm along the line of sight, for lenses whose bias is `cleft` or `heft`."""

from collections.abc import Mapping, Sequence

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats, Namespace
from cosmoflash.observables import options
from cosmoflash.observables.angular.galaxy_terms import MATTER
from cosmoflash.observables.angular.multipoles import typical_geometry
from cosmoflash.observables.angular.power import Grid, Ranges, bias_forms, doubt_in_time, epochs_between, evolution
from cosmoflash.observables.angular.redshifts import Distributions
from cosmoflash.observables.angular.tracers import BIAS, Lens
from cosmoflash.observables.real_space import CLEFT, HEFT

_DRIFT = 0.1  # of the bias, in each e-fold of k beyond the model's range


class GalaxyPower:
    """Some ``spectra``, each of the places of two lenses, or of one and `MATTER`, from one call of their model.

    Beyond the model's range of k, a spectrum keeps its last ratio to that of matter.
    """

    def __init__(
        self,
        lenses: Mapping[int, Lens],
        spectra: Sequence[tuple[int, int]],
        z: Floats,
        distributions: Distributions,
        ranges: Mapping[str, Ranges],
    ) -> None:
        if len(models := {lens.bias for lens in lenses.values()}) > 1:
            raise InputError("lenses may have cleft or heft bias, but not both in one calculation.")
        (self.model,) = models
        reached = np.concatenate([distributions.reached(place) for place in lenses])
        self.nodes = slice(reached.min(), reached.max() + 1)
        """Those at which any lens has weight."""
        self.terms = (HEFT if self.model == "heft" else CLEFT).terms
        self.lenses, self._z, self._highest = list(lenses), z, ranges[self.model].z
        self.grid, self._forms = Grid.spanning(ranges[self.model].k, 4, 0.03), bias_forms(self.model)
        fixed = {
            place: self._effective_redshift(lens, distributions.unshifted[1][place])
            for place, lens in lenses.items()
            if lens.z_eff is not None
        }
        evolve, shared = {}, np.empty(0)
        if evolving := [distributions.reached(place) for place in lenses if place not in fixed]:
            high = min(z[np.concatenate(evolving)].max(), self._highest)
            shared = epochs_between(min(z[np.concatenate(evolving)].min(), 0.7 * high), high)
            growing = evolution(shared, z) * ((1 + shared) / (1 + z[:, None])) ** 2
            evolve = dict.fromkeys(lenses, np.pad(growing, ((0, 0), (0, len(fixed)))))
        self.epochs = np.append(shared, list(fixed.values()))
        evolve |= {
            place: np.tile(row, (len(z), 1))
            for place, row in zip(fixed, np.eye(len(self.epochs))[len(shared) :], strict=True)
        }
        both = [(one, one if other == MATTER else other) for one, other in spectra]
        self._evolve = np.array([(evolve[one] + evolve[other])[self.nodes] / 2 for one, other in both])
        self._continued = np.array([one not in fixed or other not in fixed for one, other in both])[:, None, None]
        self._left, self._right = np.array([list(map(self.lenses.index, pair)) for pair in both]).T
        with_matter = np.array([other == MATTER for _, other in spectra])
        self._forms = self._forms[np.array([[0, 3], [1, 4]])[1 * with_matter]]
        noise = np.eye(1 + len(BIAS[self.model]))[1 + BIAS[self.model].index("sn")]
        self._noise = np.outer([one == other for one, other in spectra], noise)

    def _effective_redshift(self, lens: Lens, squares: Floats) -> float:
        if lens.z_eff == "mean":
            chi, rate = typical_geometry(self._z)
            return float(options.axis("z_eff", np.average(self._z, weights=squares * rate / chi**2), 0, self._highest))
        return float(options.axis("z_eff", lens.z_eff, 0, self._highest))

    def power(self, xp: Namespace, tables: Array, bias: Array, k: Array, log_k: Array) -> Array:
        """Return each spectrum at each node's row of ``k``, or at the end of the grid.

        ``tables`` has the shape ``(tables, epochs, len(grid.k))``, and ``bias`` a row for each of the ``lenses``.
        """
        lib = xp.library
        one = lib.concatenate([lib.ones((len(bias), 1)), bias], axis=1)
        products = one[self._left][:, :, None] * one[self._right][:, None, :]
        mix = (self._forms * products[:, None, None]).sum(axis=(-1, -2))
        mixed = xp.matmul(mix, tables.reshape((len(tables), -1))).reshape((*mix.shape[:2], *tables.shape[1:]))
        splines = xp.matmul(self._evolve, xp.matmul(mixed[:, 0] + self.grid.k**2 * mixed[:, 1], self.grid.fit))
        return self.grid.sample(xp, splines, k, log_k) + (one[self._left] * self._noise).sum(axis=1)[:, None, None]

    def doubt(self, xp: Namespace, k: Array, log_k: Array) -> Array:
        """Return the relative doubt in each spectrum."""
        below, above = self.grid.beyond(xp, log_k)
        in_time = doubt_in_time(xp, self._z[self.nodes], self._highest, 3 * k)
        return xp.minimum(_DRIFT * (above - 0.1 * below), 1) + self._continued * in_time
