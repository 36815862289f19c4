"""A fit's triangle plot, and its data beside the best-fit model."""

import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cosmoflash.core.files import PathLike, replacing
from cosmoflash.inference.likelihoods.base import Panel
from cosmoflash.inference.results.chains import Chains

_COLUMNS = 3
_POWER_OF_X = {"k": 1, "s": 2}


def triangle(
    chains: Sequence[Chains],
    names: Sequence[str],
    path: PathLike,
    *,
    labels: Sequence[str] | None = None,
    blind: bool = False,
) -> None:
    """Plot the marginal posteriors of one or more fits; with ``blind``, shifted to zero mean."""
    from getdist import plots
    from matplotlib import pyplot

    with warnings.catch_warnings(), replacing(path) as scratch:
        warnings.simplefilter("ignore")
        samples = [fit.to_getdist(blind=blind) for fit in chains]
        for fit in samples:
            fit.updateSettings({"fine_bins_2D": 96, "smooth_scale_2D": 0.35, "mult_bias_correction_order": 1})
        plotter = plots.get_subplot_plotter(subplot_size=1.5)
        plotter.settings.tight_layout = False
        plotter.triangle_plot(samples, list(names), filled=True, legend_labels=labels)
        plotter.fig.savefig(scratch, dpi=80, bbox_inches="tight")
        pyplot.close(plotter.fig)


def data_and_model(panels: Sequence[Panel], path: PathLike) -> None:
    """Plot each curve of data with the model, over its residuals in σ."""
    columns = min(_COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure((4.2 * columns, 3.6 * rows))
    cells = figure.add_gridspec(
        rows, columns, left=0.2 / columns, right=0.98, top=1 - 0.09 / rows, bottom=0.14 / rows, hspace=0.35, wspace=0.3
    )
    for place, panel in enumerate(panels):
        pair = cells[divmod(place, columns)].subgridspec(2, 1, height_ratios=(3, 1), hspace=0)
        top, bottom = pair.subplots(sharex=True, squeeze=False)[:, 0]
        power = _POWER_OF_X.get(panel.axis, 0)
        scale, model = panel.x**power, np.asarray(panel.model)
        top.errorbar(panel.x, scale * panel.data, scale * panel.sigma, fmt=".", markersize=3, linewidth=0.7)
        top.plot(panel.x, scale * model, linewidth=1)
        top.set_title(panel.title + ("", f" × {panel.axis}", f" × {panel.axis}²")[power], fontsize=10, parse_math=False)
        bottom.plot(panel.x, (panel.data - model) / panel.sigma, ".", markersize=3)
        bottom.axhline(0, color="C1", linewidth=1)
        bottom.set(xlabel=panel.axis, ylabel="Δ/σ")
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=80)
