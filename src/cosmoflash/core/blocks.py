"""Cut a constant matrix that is mostly zeros into a few dense blocks, for a library that has only dense products."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.portable import Band

_COST_OF_A_BLOCK = 3000  # in weights
_MOST_BLOCKS = 12
_MOST_CUTS = 200


class DenseBlock(NamedTuple):
    """Consecutive outputs are ``x[..., inputs] @ values``."""

    inputs: slice
    values: NDArray[Any]


def _cuts(low: NDArray[np.intp], high: NDArray[np.intp]) -> list[slice]:
    """Return the runs of outputs that cost least, given the inputs from ``low`` to ``high`` that each one needs."""
    edges = np.append(np.arange(0, len(low), 16 * -(-len(low) // (16 * _MOST_CUTS))), len(low))
    low, high = np.minimum.reduceat(low, edges[:-1]), np.maximum.reduceat(high, edges[:-1])
    overhead = max(_COST_OF_A_BLOCK, edges[-1] * (high.max() - low.min()) / _MOST_BLOCKS**2)
    cost, before = np.zeros(len(edges)), np.zeros(len(edges), int)
    for stop in range(1, len(edges)):
        spans = np.maximum.accumulate(high[:stop][::-1]) - np.minimum.accumulate(low[:stop][::-1])
        choices = cost[:stop] + np.maximum(spans[::-1], 0) * (edges[stop] - edges[:stop]) + overhead
        before[stop], cost[stop] = choices.argmin(), choices.min()
    cuts, stop = [], len(edges) - 1
    while stop:
        cuts.append(slice(edges[before[stop]], edges[stop]))
        stop = before[stop]
    return cuts[::-1]


def dense_blocks(matrix: NDArray[Any]) -> list[DenseBlock]:
    """Return the blocks of a matrix with the shape ``(n_in, n_out)``."""
    used = matrix != 0
    low = np.where(used.any(axis=0), used.argmax(axis=0), len(used))
    high = np.where(used.any(axis=0), len(used) - used[::-1].argmax(axis=0), 0)
    spans = [(slice(low[cut].min(), high[cut].max()), cut) for cut in _cuts(low, high)]
    return [DenseBlock(inputs, matrix[inputs, cut]) for inputs, cut in spans]


def band_blocks(band: Band) -> list[DenseBlock]:
    """Return the blocks of one band, without making the whole of it dense."""
    blocks = []
    for cut in _cuts(band.first, band.first + band.values.shape[-1]):
        start, stop = band.first[cut].min(), band.first[cut].max() + band.values.shape[-1]
        blocks.append(
            DenseBlock(slice(start, stop), Band(band.first[cut] - start, band.values[cut], stop - start).dense())
        )
    return blocks
