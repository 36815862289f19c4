"""Set fits side by side: one triangle plot, a table of constraints, and how each differs from the first."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cosmoflash import parameters as table
from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.folders import result_folder
from cosmoflash.inference.posterior import DERIVED
from cosmoflash.inference.results import differences, plots, tables
from cosmoflash.inference.results.chains import Chains
from cosmoflash.inference.results.folder import SUMMARY
from cosmoflash.inference.results.labels import label_of
from cosmoflash.inference.results.limits import getdist_samples, headline, limits_of
from cosmoflash.inference.results.tables import Cell
from cosmoflash.readers.chains import ROOT, WeightedDraws, read_chain

FORMAT = 1
REPORT = "comparison.json"
_FILES = (REPORT, "table.tex", "table.md", "triangle.pdf", "triangle.png")
_MOST_PARAMETERS = 20
_COSMOLOGICAL = tuple(dict.fromkeys((*table.TABLE, *DERIVED, *table.STAND_INS)))


class _Fit(NamedTuple):
    """A fit's draws, of which only the columns that vary are kept, and its summary if it is one of ours."""

    label: str
    draws: WeightedDraws
    facts: dict[str, Any]


def _read(path: Path, label: str, burn_in: float | None) -> _Fit:
    folder = path.parent if path.name == ROOT else path
    facts = Chains.load(folder).facts if (folder / SUMMARY).is_file() else {}
    draws = read_chain(path, None if facts else burn_in)
    varying = {name: values for name, values in draws.columns.items() if np.ptp(values) > 1e-11 * np.abs(values).max()}
    return _Fit(label, draws._replace(columns=varying), facts)


def _chosen(fits: Sequence[_Fit], asked: Sequence[str] | None) -> list[str]:
    """Return the parameters to tabulate. By default they are the sampled cosmology, then Ω_m, σ8 and the like."""
    present = list(dict.fromkeys(name for fit in fits for name in fit.draws.columns))
    if not asked:
        sampled = {name for fit in fits for name in fit.draws.sampled}
        names = [name for name in _COSMOLOGICAL if name in present and name in sampled]
        names += [name for name in ("H0", "omegam", "sigma8", "S8") if name in present and name not in names]
        return (names or present)[:_MOST_PARAMETERS]
    if absent := [name for name in asked if name not in present]:
        raise InputError(f"no fit varies {absent[0]!r}. {table.advice_on(absent[0], present)}".strip())
    if len(asked) > _MOST_PARAMETERS:
        raise InputError(f"a comparison takes at most {_MOST_PARAMETERS} parameters.")
    return list(dict.fromkeys(asked))


def _samples(fit: _Fit, names: Sequence[str], *, blind: bool) -> Any:
    columns, weights, bounds, sampled = fit.draws
    kept = {
        name: columns[name] - blind * np.average(columns[name], weights=weights) for name in names if name in columns
    }
    if not kept:
        raise InputError(f"{fit.label} varies none of {', '.join(names)}.")
    return getdist_samples(kept, {} if blind else bounds, sampled, weights=weights)


def _against(first: _Fit, other: _Fit, names: Sequence[str], *, asked: bool) -> dict[str, Any]:
    """Return the tension in each shared parameter, and in them together unless the fits share data."""
    shared = [name for name in names if name in first.draws.columns and name in other.draws.columns]
    shifts = {name: differences.tension(first.draws, other.draws, [name]) for name in shared}
    together = shared if asked else [name for name in shared if name in first.draws.sampled]
    if differences.share_data(first.facts, other.facts) or not together:
        return {"shifts": shifts}
    return {
        "shifts": shifts,
        "tension": differences.tension(first.draws, other.draws, together),
        "tension_in": together,
    }


@dataclass(frozen=True)
class Comparison:
    """What `compare` found.

    Attributes
    ----------
    fits
        Each one's ``label``, ``parameters``, any ``chi2`` and ``log_evidence``, and its differences from the first.
    problems
        The reasons not to trust any of the fits.
    """

    names: list[str]
    fits: list[dict[str, Any]]
    blind: bool
    notes: list[str]
    problems: list[str]

    def _constraints(self) -> list[list[Cell]]:
        def cell(figures: Any) -> Cell:
            return Cell(headline(figures), headline(figures, latex=True)) if figures else Cell("")

        return [
            [
                Cell(name, label_of(name, unit=True, shifted=self.blind)),
                *(cell(fit["parameters"].get(name)) for fit in self.fits),
            ]
            for name in self.names
        ]

    def _differences(self) -> list[list[Cell]]:
        def row(title: Cell, key: str, form: str, fits: Sequence[Any] = self.fits) -> list[Cell]:
            texts = ("" if fit.get(key) is None else form.format(fit[key], fit.get(f"{key}_error")) for fit in fits)
            return [title, *(Cell(text, text.replace("±", r"\pm").replace("σ", r"\sigma")) for text in texts)]

        shifts = [fit.get("shifts", {}) for fit in self.fits]
        rows = [
            row(Cell("χ²", r"\chi^2"), "chi2", "{:z.2f}"),
            row(Cell("Δχ²", r"\Delta\chi^2"), "delta_chi2", "{:z.2f}"),
            row(Cell("significance"), "significance", "{:.1f}σ"),
            row(Cell("Δ ln Z", r"\Delta\ln Z"), "delta_log_evidence", "{:z.2f} ± {:.2f}"),
            row(Cell("tension"), "tension", "{:.1f}σ"),
            *(
                row(Cell(f"shift in {name}", rf"\mathrm{{shift\ in\ }}{label_of(name)}"), name, "{:.1f}σ", shifts)
                for name in self.names
            ),
        ]
        return [cells for cells in rows if any(cell.text for cell in cells[1:])]

    def blocks(self) -> tuple[list[Cell], list[list[Cell]], list[list[Cell]]]:
        """Return the table's header, its constraints, and the differences."""
        return [Cell("parameter"), *(Cell(fit["label"]) for fit in self.fits)], self._constraints(), self._differences()

    def table(self) -> list[list[str]]:
        """Return the table as rows of text."""
        header, *blocks = self.blocks()
        return [[cell.text for cell in row] for block in ([header], *blocks) for row in block]


def _entry(fit: _Fit, samples: Any) -> dict[str, Any]:
    moments = {name: {"mean": samples.mean(name), "std": samples.std(name)} for name in samples.getParamNames().list()}
    entry = {
        "label": fit.label,
        "parameters": {name: moments[name] | limits for name, limits in limits_of(samples).items()},
    }
    known = {key: fit.facts[key] for key in ("log_evidence", "log_evidence_error") if key in fit.facts}
    return entry | known | ({"chi2": fit.facts["chi2"]["total"]} if "chi2" in fit.facts else {})


def _notes(fits: Sequence[_Fit], entries: Sequence[dict[str, Any]], *, blind: bool) -> list[str]:
    notes, first = ["a fit is blind, so every mean is shifted to zero, and no tension is given"] * blind, fits[0]
    for fit, entry in zip(fits[1:], entries[1:], strict=True):
        pair = f"{first.label!r} and {fit.label!r}"
        if "delta_chi2" in entry and "delta_log_evidence" not in entry:
            notes.append(f"Δ ln Z needs both {pair} to be fitted with --evidence")
        if "delta_chi2" not in entry and "delta_log_evidence" not in entry:
            notes.append(f"{pair} are not known to be fits of the same data, so they have no Δχ² or Δ ln Z")
        if differences.share_data(first.facts, fit.facts):
            notes.append(f"{pair} share data, so their shifts are no measure of tension")
        elif entry.get("tension") is not None:
            notes.append(f"the tension takes {pair} as independent and Gaussian in {', '.join(entry['tension_in'])}")
    return notes


def compare(
    fits: Sequence[PathLike],
    folder: PathLike,
    *,
    parameters: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    burn_in: float | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Write ``triangle.pdf``, ``triangle.png``, ``table.tex``, ``table.md`` and ``comparison.json`` into a folder.

    Parameters
    ----------
    fits
        Folders of fits, or file roots of other GetDist chains. Each is compared with the first.
    burn_in
        The share to drop of each chain that another code made. By default it is 0.3.
    """
    paths = [Path(path) for path in fits]
    names = [path.resolve().name for path in paths]
    labels = labels or (names if len(set(names)) == len(names) else list(map(str, paths)))
    if not 1 <= len(paths) <= len(plots.COLOURS) or len(labels) != len(paths):
        raise InputError(f"give 1 to {len(plots.COLOURS)} fits, and either no label or one for each.")
    if burn_in is not None and not 0 <= burn_in < 1:
        raise InputError("the burn-in is a share of each chain, from 0 to under 1.")
    if (Path(folder) / SUMMARY).exists():
        raise InputError(f"{folder} holds a fit; give the comparison a folder of its own.")
    read = [_read(path, label, burn_in) for path, label in zip(paths, labels, strict=True)]
    if burn_in is not None and all(fit.facts for fit in read):
        raise InputError("the burn-in has no effect on these fits, which have had their warm-up.")
    chosen, blind = _chosen(read, parameters), any(fit.facts.get("blind") for fit in read)
    samples = [_samples(fit, chosen, blind=blind) for fit in read]
    entries = list(map(_entry, read, samples, strict=True))
    for fit, entry in zip(read[1:], entries[1:], strict=True):
        entry |= differences.of_models(read[0].facts, fit.facts)
        entry |= {} if blind else _against(read[0], fit, chosen, asked=bool(parameters))
    problems = [f"in {fit.label!r}, {problem}" for fit in read for problem in fit.facts.get("problems", ())]
    comparison = Comparison(chosen, entries, blind, _notes(read, entries, blind=blind), problems)
    with result_folder(folder) as results:
        results.require_writable(_FILES, overwrite=overwrite)
        with results.adding_files() as scratch:
            report = json.dumps({"format": FORMAT} | vars(comparison), indent=2) + "\n"
            texts = report, tables.latex(*comparison.blocks()), tables.markdown(*comparison.blocks())
            for name, text in zip(_FILES, texts, strict=False):
                (scratch / name).write_text(text, encoding="utf-8")
            shown = chosen if parameters else chosen[: plots.MOST_SHOWN]
            plots.triangle(samples, shown, scratch / "triangle", labels=labels, blind=blind)
    return comparison
