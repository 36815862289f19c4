"""Tell, from inside another package's sampler, whether the emulators' box cuts off its posterior."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.portable import Floats

_KEPT = 4000
_FIRST_VERDICT = 4096  # points; then after each doubling
_FEWEST_REFUSED, _FEWEST_GOOD_AT_THE_END, _FEWEST_GOOD_ON_THE_WAY = 4, 20, 300
_NEAR = 0.35  # standard deviations
_MOST_NEAR = 0.02


class BoxWatch:
    """The latest points that a sampler asked for.

    A point is *good* if its posterior is within the 99% level of the best. The box cuts the posterior if over 2% of
    the good points lie within 0.35σ of where points were refused. For a Gaussian under Metropolis proposals, that is
    about where the box cuts off 1%. Points that are refused far from the good ones, as during burn-in, do not count.

    Parameters
    ----------
    log_prior
        The sampler's prior at a vector, if it is not part of what `score_last` gets.
    """

    def __init__(self, log_prior: Callable[[Floats], float] = lambda x: 0.0) -> None:
        self._log_prior = log_prior
        self._latest: deque[list[Any]] = deque(maxlen=_KEPT)
        self._refused: Counter[str] = Counter()
        self._points, self._next_verdict, self._last = 0, _FIRST_VERDICT, ""
        self.dimensions = 0
        """How many parameters are sampled, if that is more than the length of a vector."""

    def visited(self, vector: Sequence[float], refusal: OutOfRangeError | None = None) -> None:
        """Note a point, and now and then raise if the box cuts the posterior."""
        self._latest.append([vector, refusal and refusal.face, None])
        self._points += 1
        if refusal and refusal.face:
            self._refused[refusal.face] += 1
            self._last = str(refusal)
        if self._points == self._next_verdict:
            self._next_verdict *= 2
            self.require_uncut(_FEWEST_GOOD_ON_THE_WAY)

    def score_last(self, log_density: Callable[[], float]) -> None:
        """Note the log density of the last point, unless it was refused."""
        if self._latest and self._latest[-1][1] is None:
            self._latest[-1][2] = log_density()

    def summary(self) -> str:
        """Return how many points were refused and why, or nothing if none was."""
        causes = ", ".join(f"{count} beyond {face}" for face, count in self._refused.most_common())
        counts = f"{self._refused.total()} of {self._points} points were outside the trained box and rejected"
        return f"{counts} ({causes}). The last: {self._last}" if self._refused else ""

    def _good_points(self, latest: list[list[Any]]) -> Floats:
        from scipy.special import chdtri

        inside = [(vector, value) for vector, face, value in latest if not face and value is not None]
        vectors = np.array([vector for vector, _ in inside], float).reshape(len(inside), len(latest[0][0]))
        values = np.array([value + self._log_prior(x) for x, (_, value) in zip(vectors, inside, strict=True)])
        level = chdtri(max(self.dimensions, len(np.flatnonzero(np.diff(vectors, axis=0).any(axis=0))), 1), 0.01) / 2
        return np.asarray(vectors[values > values.max(initial=-np.inf, where=~np.isnan(values)) - level])

    def require_uncut(self, fewest_good: int = _FEWEST_GOOD_AT_THE_END) -> None:
        """Raise if the later half of the points shows that the box cuts the posterior."""
        latest = list(self._latest)[-max(self._points // 2, 1) :]
        faces = [
            face for face, count in Counter(face for _, face, _ in latest).items() if face and count >= _FEWEST_REFUSED
        ]
        if not faces or len(good := self._good_points(latest)) < fewest_good:
            return
        centre, scale = good.mean(axis=0), good.std(axis=0) + 1e-9 * np.abs(good).max(axis=0) + 1e-300
        good = (good - centre) / scale
        for face in faces:
            refused = (np.array([vector for vector, other, _ in latest if other == face], float) - centre) / scale
            # The direction that best tells the two sets apart is normal to the face, whichever quantity it limits.
            both = np.vstack([good, refused - refused.mean(axis=0)])
            normal = np.linalg.pinv(both.T @ both, 1e-10) @ refused.mean(axis=0)
            along = good @ normal
            if np.mean(along > np.quantile(refused @ normal, 0.05) - _NEAR * along.std()) > _MOST_NEAR:
                raise InputError(
                    f"the emulators' limit {face} cuts off part of this posterior, so its samples are wrong; "
                    "narrow the prior on purpose, train a wider emulator, or use `cosmoflash fit` with a `solver`."
                )
