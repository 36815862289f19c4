"""Which rows of a two-point file are used, and the statistics that model them."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.observables.angular.integrals import Measured
from cosmoflash.observables.angular.statistics import Statistic
from cosmoflash.readers.two_point import TYPES, Row

_CORRELATIONS = {"w_kg": "w", "gamma_t_ke": "gamma_t"}


def _matches(selector: str, rows: Sequence[Row], setting: str) -> Any:
    """Return which rows have a type, and any one or two tracers, as in ``xi+ source_1 source_2``."""
    kind, *names = selector.replace(",", " ").lower().split() or [""]

    def matches(row: Row) -> bool:
        pair = [name.lower() for name in row.pair]
        named = sorted(names) == sorted(pair) or (len(names) < 2 and set(names) <= set(pair))
        return named and kind in (row.type or None, row.stored_type.lower())

    if not (found := np.array(list(map(matches, rows)))).any():
        kinds, tracers = (
            ", ".join(dict.fromkeys(part))
            for part in ((row.type or row.stored_type for row in rows), (name for row in rows for name in row.pair))
        )
        raise InputError(
            f"{setting} has {selector!r}, which the file lacks; it has the types {kinds}, and the tracers {tracers}."
        )
    return found


def selected(rows: Sequence[Row], spectra: Sequence[str] | None, cuts: Mapping[str, tuple[float, float] | None]) -> Any:
    """Return which rows are among the ``spectra`` and inside their cut. The cut that names more tracers holds."""
    wanted = np.any([_matches(selector, rows, "spectra") for selector in spectra], axis=0) if spectra else True
    x, inside = np.array([row.x for row in rows]), np.ones(len(rows), bool)
    for selector in sorted(cuts, key=lambda selector: len(selector.replace(",", " ").split())):
        low, high = cuts[selector] or (np.inf, np.inf)
        if not low <= high:
            raise InputError(f"the cut on {selector} must be [lowest, highest], or null to drop those rows.")
        inside = np.where(_matches(selector, rows, "cuts"), (low <= x) & (x <= high), inside)
    keep = wanted & inside
    if unmodelled := dict.fromkeys(
        row.stored_type for row, kept in zip(rows, keep, strict=True) if kept and not row.type
    ):
        raise InputError(
            f"the data of type {', '.join(unmodelled)} are not modelled, or not with their windows; "
            f"list the others under spectra. The modelled types are {', '.join(TYPES)}."
        )
    if not keep.any():
        raise InputError("the cuts leave no data.")
    return keep


def _band(row: Row) -> Any:
    """Return a row's weights on each ℓ. Between two edges, each mode counts equally."""
    if row.window is not None:
        return row.window
    assert row.edges
    ell = np.arange(min(np.ceil(row.edges[1]), 2e5))
    weights = (2 * ell + 1) * (ell >= row.edges[0])
    if not weights.any():
        raise InputError(
            f"a band of {row.stored_type} from ℓ = {row.edges[0]:g} to {row.edges[1]:g} holds no multipole."
        )
    return weights / weights.sum()


def _statistic(kind: str, rows: Sequence[Row], cosebis: tuple[float, float] | None) -> Statistic:
    x = [row.x for row in rows]
    if kind == "cosebis":
        if not cosebis:
            raise InputError(
                "the file does not say over which angles its COSEBIs are; give cosebis: [low, high] in arcminutes."
            )
        return Statistic.cosebis(x, cosebis)
    if not kind.startswith("cl"):
        return Statistic.correlation(_CORRELATIONS.get(kind, kind), bins=[row.edges or (row.x, row.x) for row in rows])
    if not _is_band(rows[0]):
        return Statistic.multipoles(x)
    bands = list(map(_band, rows))
    return Statistic.band_powers([np.pad(band, (0, max(map(len, bands)) - len(band))) for band in bands])


def _is_band(row: Row) -> bool:
    return row.type.startswith("cl") and (row.window is not None or row.edges is not None)


def measured_by(rows: Sequence[Row], cosebis: tuple[float, float] | None) -> dict[str, Measured]:
    """Return a statistic for each stretch of rows of one type and pair, in their order."""
    shared: dict[str, tuple[Statistic, dict[Any, int]]] = {}
    for kind in {row.type for row in rows if not row.type.startswith("cl")}:  # kernels are costly, and pairs share them
        distinct = {(row.x, row.edges): row for row in rows if row.type == kind}
        shared[kind] = (
            _statistic(kind, list(distinct.values()), cosebis),
            {key: place for place, key in enumerate(distinct)},
        )
    measured: dict[str, Measured] = {}
    for (kind, pair, _), group in groupby(rows, key=lambda row: (row.type, row.pair, _is_band(row))):
        stretch, key = list(group), f"{kind} {' '.join(pair)}"
        if kind in shared:
            statistic = shared[kind][0].rows([shared[kind][1][row.x, row.edges] for row in stretch])
        else:
            statistic = _statistic(kind, stretch, None)
        measured[key + f" (part {len(measured)})" * (key in measured)] = pair[0], pair[1], statistic
    return measured
