"""How far the errors of an approximation move a result, by importance weights."""

from typing import Any

import numpy as np
from scipy.special import softmax

from cosmoflash.core.portable import Floats


def shifts(draws: Floats, exact: Floats, sigma: float, delta_chi2: Floats) -> dict[str, float]:
    """Return how the mean (in σ) and the width of some draws move, with jackknife errors.

    ``exact`` has the true values of a derived parameter, and ``delta_chi2`` is the true χ² less the approximate one.
    """

    def moved(keep: Any) -> Floats:
        weights = softmax(-delta_chi2[keep] / 2)
        mean = weights @ exact[keep]
        width = np.sqrt(weights @ (exact[keep] - mean) ** 2)
        return np.array([(mean - draws[keep].mean()) / sigma, width / draws[keep].std()])

    count = len(draws)
    shift, width = moved(...)
    errors = np.sqrt(count - 1) * np.std([moved(np.arange(count) != left) for left in range(count)], axis=0)
    return {"shift": shift, "shift_error": errors[0], "width_ratio": width, "width_error": errors[1]}
