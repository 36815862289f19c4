"""Figures for a paper, as PDF and PNG: the triangle of posteriors, and the data beside the best-fit model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator

from cosmoflash.core.files import replacing
from cosmoflash.inference.likelihoods.base import Curve
from cosmoflash.inference.results.labels import label_of
from cosmoflash.inference.results.limits import quietly

MOST_SHOWN = 8
"""The most parameters in a triangle, unless the user names them."""
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255")
"""Okabe and Ito's first, which those with colour blindness can tell apart."""
_STYLE: Any = {"font.family": "STIXGeneral", "mathtext.fontset": "stix", "font.size": 12, "pdf.fonttype": 42}
_TRIANGLE: dict[str, Any] = {
    "axes_fontsize": 11,
    "axes_labelsize": 12,
    "legend_fontsize": 13,
    "axis_tick_x_rotation": 45,
}
_TRIANGLE |= {"alpha_filled_add": 0.7, "linewidth": 1.3, "figure_legend_frame": False, "tight_layout": False}
_DPI, _MOST_PIXELS = 300, 2400
_COLUMNS = 3
_AXES = {
    "ℓ": r"$\ell$",
    "L": "$L$",
    "z": "$z$",
    "n": "$n$",
    "θ": r"$\theta\ [\mathrm{arcmin}]$",
    "k": r"$k\ [h/\mathrm{Mpc}]$",
    "s": r"$s\ [\mathrm{Mpc}/h]$",
}
_QUANTITIES = {  # the label, and the power of x by which the values are multiplied
    **{name: (rf"$D_\ell^{{{name.upper()}}}\ [\mu\mathrm{{K}}^2]$", 0) for name in ("tt", "te", "ee", "bb")},
    "pp": (r"$[L(L+1)]^2 C_L^{\phi\phi}/2\pi$", 0),
    "kk": (r"$C_L^{\kappa\kappa}$", 0),
    "gg": (r"$C_\ell^{gg}$", 0),
    "kg": (r"$\ell\,C_\ell^{\kappa g}$", 1),
    "P": (r"$k\,P_\ell(k)\ [(\mathrm{Mpc}/h)^2]$", 1),
    "ξ": (r"$s^2\,\xi_\ell(s)\ [(\mathrm{Mpc}/h)^2]$", 2),
    **{name: (rf"$\theta\,\xi_{name[-1]}\ [\mathrm{{arcmin}}]$", 1) for name in ("xi+", "xi-")},
    **dict.fromkeys(("w", "w_kg"), (r"$\theta\,w\ [\mathrm{arcmin}]$", 1)),
    **dict.fromkeys(("gamma_t", "gamma_t_ke"), (r"$\theta\,\gamma_t\ [\mathrm{arcmin}]$", 1)),
    **{f"cl_{pair}": (rf"$\ell\,C_\ell^{{{pair}}}$", 1) for pair in ("gg", "eg", "ee", "kg", "ke", "kk")},
    "cosebis": (r"$E_n\ [\mathrm{rad}^2]$", 0),
    "distance": (r"$D/r_\mathrm{drag}$", 0),
    "dilation": ("$q$", 0),
    "f_sigma8": (r"$f\sigma_8$", 0),
    "modulus": (r"$\mu - \mu_\mathrm{empty}\ [\mathrm{mag}]$", 0),
}
_WIDE_RANGE = 12  # from the highest value to the last ones, beyond which an axis is logarithmic


def as_text(text: str) -> str:
    """Return a user's text so that Matplotlib shows it as it is."""
    return text.replace("$", r"\$")


def _save(figure: Any, stem: Path) -> None:
    dpi = min(_DPI, max(_MOST_PIXELS / figure.get_figwidth(), 100))
    box = figure.get_tightbbox().padded(0.05)
    for axes in figure.axes:  # so that neither format places the labels again
        for axis in (axes.xaxis, axes.yaxis):
            place = (axis.label.get_transform() - axes.transAxes).transform(axis.label.get_position())
            axis.set_label_coords(*place)
    for suffix, metadata in ((".pdf", {"CreationDate": None}), (".png", None)):
        with replacing(stem.with_suffix(suffix)) as scratch:
            figure.savefig(scratch, dpi=dpi, bbox_inches=box, metadata=metadata)


def triangle(
    samples: Sequence[Any], names: Sequence[str], stem: Path, *, labels: Sequence[str] = (), blind: bool = False
) -> None:
    """Plot the 68% and 95% regions of GetDist's samples. ``blind`` ones have been shifted to zero mean."""
    from getdist import ParamInfo, plots
    from matplotlib import pyplot

    with quietly(), matplotlib.rc_context(_STYLE):
        for fit in samples:
            fit.updateSettings({"fine_bins_2D": 128})
            for parameter in fit.getParamNames().names:
                parameter.label = label_of(parameter.name, unit=True, shifted=blind)
        plotter = plots.get_subplot_plotter(subplot_size=max(1.5, 3.4 / len(names)), scaling=False)
        for name, value in _TRIANGLE.items():
            setattr(plotter.settings, name, value)
        plotter.triangle_plot(
            list(samples),
            [ParamInfo(name=name, label=label_of(name, unit=True, shifted=blind)) for name in names],
            filled=len(samples) <= 4,
            contour_colors=list(COLOURS[: len(samples)]),
            legend_labels=[f" {as_text(label)}" for label in labels],  # Matplotlib hides one that starts with _
            legend_loc="upper right",
        )
        for legend in plotter.fig.legends:  # beside the first panel, however long the labels are
            legend.set_loc("upper left")
            legend.set_bbox_to_anchor((1, 1), plotter.subplots[0, 0].transAxes)
        for axes in plotter.fig.axes:  # GetDist's locator would search again whenever a neighbour is drawn
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(FixedLocator(axis.get_majorticklocs()))
        plotter.fig.align_labels()
        _save(plotter.fig, stem)
        pyplot.close(plotter.fig)


def _scale(axes: Any, model: Any, tail: Any) -> None:
    """Make a spectrum's faint end visible."""
    fall = np.abs(model).max() / np.abs(tail).max()
    if (model > 0).all() and fall > _WIDE_RANGE:
        axes.set(yscale="log", ylim=(model.min() / 2, model.max() * 2))
    elif fall > 5 * _WIDE_RANGE:
        linear = 10 ** np.round(np.log10(np.abs(model).max() / 100))
        axes.set_yscale("asinh", linear_width=linear, subs=[1])
        axes.set_yticks(linear * np.array([-100, -10, -1, 0, 1, 10, 100]))
        axes.set_ylim(2 * model.min(), 2 * model.max())


def _panel(top: Any, bottom: Any, curves: Sequence[Curve]) -> None:
    title, axis, quantity = curves[0][:3]
    label, power = _QUANTITIES.get(quantity, (as_text(quantity), 0))
    for place, curve in enumerate(curves):
        scale, colour = curve.x**power, COLOURS[place % len(COLOURS)]
        points = {"color": colour, "markersize": 4 if len(curve.x) < 80 else 2.5, "linestyle": "", "marker": "o"}
        top.errorbar(curve.x, scale * curve.data, scale * curve.sigma, elinewidth=0.7, label=curve.legend, **points)
        top.plot(curve.x, scale * curve.model, color=colour if len(curves) > 1 else "black", linewidth=0.9, zorder=3)
        bottom.plot(curve.x, (curve.data - curve.model) / curve.sigma, **points)
    if axis in "ℓL":
        model, last = curves[0].x ** power * curves[0].model, -(-len(curves[0].x) // 6)
        _scale(top, np.concatenate([curve.x**power * curve.model for curve in curves]), model[-last:])
    if axis == "θ":
        top.set_xscale("log", subs=[])
        bottom.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        bottom.xaxis.set_major_formatter("{x:g}")
    if top.get_yscale() == "linear":
        top.ticklabel_format(axis="y", scilimits=(-3, 5), useMathText=True)
    if any(curve.legend for curve in curves) and (len(curves) <= 3 or quantity not in ("te", "ee")):
        top.legend(frameon=False, fontsize=10, ncols=1 + (len(curves) > 3), handletextpad=0.1)
    top.set_title(title, parse_math=False, loc="right")
    top.set_ylabel(label)
    bottom.axhline(0, color="black", linewidth=0.7)
    bottom.yaxis.set_major_locator(MaxNLocator(3, integer=True, symmetric=True))
    reach = max(2.9, *np.abs(bottom.get_ylim()))
    bottom.set(xlabel=_AXES[axis], ylabel=r"$\Delta/\sigma$", ylim=(-reach, reach))


def data_and_model(curves: Sequence[Curve], stem: Path) -> None:
    """Plot the data with the model, over their residuals in σ. A sample's multipoles share a panel."""
    panels: dict[tuple[Any, ...], list[Curve]] = {}
    for curve in curves:
        panels.setdefault(curve[:3], []).append(curve)
    in_pairs = len(panels) == 4 or {quantity for *_, quantity in panels} >= {"gg", "kg"}
    order = sorted(panels, key=lambda key: in_pairs and key[2] not in ("gg", "kg"))
    columns = min(2 if in_pairs else _COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((4.4 * columns, 3.9 * rows))
        cells = figure.add_gridspec(
            rows, columns, left=0.01, right=0.99, top=0.99, bottom=0.01, hspace=0.3, wspace=0.25
        )
        for place, key in enumerate(order):
            pair = cells[divmod(place, columns)].subgridspec(2, 1, height_ratios=(3, 1), hspace=0.06)
            top, bottom = pair.subplots(sharex=True, squeeze=False)[:, 0]
            _panel(top, bottom, panels[key])
        _save(figure, stem)
