"""Where a solver fails, and how much of the posterior lies there."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cosmoflash.core.portable import Floats

MOST_FAILED = 0.01


class Attempts(NamedTuple):
    """The solver's sampled parameters at each run, and the cause of its failure, which is empty if it succeeded."""

    columns: Mapping[str, Floats]
    causes: Sequence[str]

    @property
    def failed(self) -> int:
        """How many runs failed."""
        return sum(map(bool, self.causes))

    def _examples(self) -> tuple[Floats, Floats]:
        rows = np.transpose(list(self.columns.values()))
        return self._standard(rows), np.array(list(map(bool, self.causes)), float)

    def _standard(self, rows: Floats) -> Floats:
        """Return rows in units in which the float32 of decision trees tells them apart."""
        known = np.transpose(list(self.columns.values()))
        return np.asarray((rows - known.mean(axis=0)) / known.std(axis=0))

    def share(self, samples: Mapping[str, Floats]) -> float:
        """Return the share of some draws at which the solver would fail, by a random forest over the runs."""
        if not self.failed:
            return 0.0
        from sklearn.ensemble import RandomForestRegressor

        draws = self._standard(np.transpose([samples[name].ravel() for name in self.columns]))
        return float(RandomForestRegressor(random_state=0).fit(*self._examples()).predict(draws).mean())

    def described(self, *, blind: bool) -> str:
        """Return how many runs failed, on which side of which parameter, and the commonest cause."""
        from sklearn.tree import DecisionTreeRegressor

        rows, failed = self._examples()
        tree, where = DecisionTreeRegressor(max_depth=1, random_state=0).fit(rows, failed).tree_, ""
        if tree.node_count > 1:
            name, high = list(self.columns)[tree.feature[0]], bool(tree.value[2].item() > tree.value[1].item())
            edge = self.columns[name].mean() + self.columns[name].std() * tree.threshold[0]
            there = (self.columns[name] > edge) == high
            place = f"at {'high' if high else 'low'} {name}" if blind else f"where {name} {'<>'[high]} {edge:.4g}"
            where = f", {failed[there].sum():.0f} of them among the {there.sum()} {place}"
        cause = Counter(filter(None, self.causes)).most_common(1)[0][0]
        return f"{self.failed} of {len(self.causes)} solver runs failed{where}" + f"; it {cause.rstrip('.')}" * (
            not blind
        )
