"""Plots of a validation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats.mstats import mquantiles

from cosmoflash.training.recipe import Recipe
from cosmoflash.training.schemes.base import Residual
from cosmoflash.training.validate import Report

_CURVES = (50, 68, 95, 99)


def _panels(count: int) -> tuple[Figure, Any]:
    columns = min(count, 3)
    figure = Figure((4.3 * columns, 2.9 * -(-count // columns)), layout="constrained")
    return figure, [figure.add_subplot(-(-count // columns), columns, place + 1) for place in range(count)]


def _errors(region: str, residuals: list[Residual]) -> Figure:
    figure, panels = _panels(len(residuals))
    for panel, residual in zip(panels, residuals, strict=True):
        if residual.grid is None or len(residual.grid) < 2:
            panel.ecdf(np.ma.compressed(residual.errors) + 1e-16)
            panel.set(xscale="log", xlabel=f"error ({residual.unit})", ylabel="share below")
        else:
            curves = mquantiles(residual.errors.reshape(-1, len(residual.grid)), np.divide(_CURVES, 100), 1, 1, axis=0)
            panel.semilogy(
                residual.grid, curves.T + 1e-16, linewidth=0.8, label=[f"{percentile}%" for percentile in _CURVES]
            )
            panel.set(
                xscale="log" if residual.axis == "k" else "linear",
                xlabel=residual.axis,
                ylabel=f"error ({residual.unit})",
            )
        panel.tick_params("x", which="minor", labelbottom=False)
        panel.set_title(f"{region}: {residual.name}", fontsize=10, parse_math=False)
    if drawn := [panel for panel in panels if panel.get_legend_handles_labels()[0]]:
        drawn[0].legend(fontsize=7, ncols=2)
    return figure


def _truncation(shares: dict[str, Any]) -> Figure:
    figure, (panel,) = _panels(1)
    for name, left_out in shares.items():
        panel.semilogy(np.arange(1, len(left_out) + 1), np.maximum(left_out, 1e-12), label=name)
    panel.set(xlabel="principal components", ylabel="share of Σ√λ left out")
    panel.legend()
    return figure


def _failures(failures: list[tuple[dict[str, float], str]], box: dict[str, list[float]]) -> Figure:
    varied = [name for name in box if name in failures[0][0]]
    figure, panels = _panels(len(varied))
    for panel, name in zip(panels, varied, strict=True):
        panel.hist(
            [point[name] for point, _ in failures],
            np.linspace(1.1 * box[name][0] - 0.1 * box[name][1], 1.1 * box[name][1] - 0.1 * box[name][0], 25),
        )
        panel.set_xlabel(name, parse_math=False)
        panel.set_ylabel("failed runs")
    return figure


def figures(
    emulator: Any, report: Report, failures: list[tuple[dict[str, float], str]]
) -> Iterator[tuple[str, Figure]]:
    """Yield a file name and a figure for each region's errors, the PCA's truncation, and where runs failed."""
    for region, residuals in report.residuals.items():
        yield f"errors-{region}.png", _errors(region, residuals)
    if shares := {
        name.partition(".")[0]: left_out
        for name, left_out in emulator.contents.tensors.items()
        if name.endswith(".truncation")
    }:
        yield "truncation.png", _truncation(shares)
    if failures:
        yield "failures.png", _failures(failures, emulator.recipe["parameters"])


def file_names(recipe: Recipe) -> list[str]:
    """Return every name that `figures` may give for a recipe's data set."""
    return [*(f"errors-{region}.png" for region in recipe.design), "truncation.png", "failures.png"]
