"""``fit``, ``check`` and ``data``."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cosmoflash.cli.console import Overwrite, Workers, finish, print_table, progress_bars
from cosmoflash.core.errors import needs_extra
from cosmoflash.readers.folder import data_folder


def fit(
    analysis: Annotated[
        str,
        typer.Argument(help="A YAML file, or act-dr6, act-dr4, planck-lite, planck, spt3g-2018 or planck-desi-w0wa."),
    ],
    *,
    out: Annotated[Path | None, typer.Option(help="The folder for the results; by default, fits/NAME.")] = None,
    method: Annotated[str | None, typer.Option(help="nuts, mclmc, mclmc-unadjusted or pathfinder.")] = None,
    draws: Annotated[int | None, typer.Option(help="For each chain; by default, until they converge.")] = None,
    seed: int | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit data, and write chains, plots and summary.json. A run that was cut short resumes."""
    with needs_extra("fit"):
        import getdist  # noqa: F401, so that its absence shows before the sampling and not after

        from cosmoflash.inference import read_analysis
        from cosmoflash.inference.compiling import keep_compiled_code
        from cosmoflash.inference.fit import fit as run
        from cosmoflash.readers.documents import checked

    chosen = read_analysis(analysis)
    out = out or Path("fits") / Path(analysis).stem
    changes = {
        name: value for name, value in {"method": method, "draws": draws, "seed": seed}.items() if value is not None
    }
    chosen = chosen.model_copy(
        update={"sampler": checked(type(chosen.sampler), dict(chosen.sampler) | changes, "the options")}
    )
    with keep_compiled_code(), progress_bars() as show:
        chains = run(chosen, out, overwrite=overwrite, progress=show)
    for note in chains.facts["notes"]:
        print(f"note: {note}.", file=sys.stderr)
    rows = (
        (name, figures["mean"], f"{figures['std']:.3g}", round(figures["ess"]), f"{figures['r_hat']:.4f}")
        for name, figures in chains.summary(blind=chosen.blind)["parameters"].items()
    )
    print_table(("parameter", "mean", "std", "ess", "r_hat"), rows)
    print(f"\n{chains.facts['divergences']} divergences in {chains.log_posterior.size} draws; results are in {out}")
    finish(chains.problems)


def check(
    folder: Annotated[Path, typer.Argument(help="The folder of a finished fit.")],
    *,
    points: Annotated[int, typer.Option(help="How many of the chain's points to rerun.")] = 50,
    tolerance: Annotated[float, typer.Option(help="The largest shift, in σ, that passes.")] = 0.1,
    workers: Workers = None,
) -> None:
    """Rerun the exact codes at points of a chain, and report how far the emulators moved the result."""
    with needs_extra("all"):
        from cosmoflash.inference.check import check as run

    with progress_bars() as show:
        report = run(folder, points=points, workers=workers, progress=lambda done, total: show("points", done, total))
    shifts = report["parameters"]
    change = report["delta_chi2"]
    weights = report["weights"]
    rows = (
        (
            name,
            f"{figures['shift']:+.4f} ± {figures['shift_error']:.4f}",
            f"{figures['width_ratio']:.4f} ± {figures['width_error']:.4f}",
        )
        for name, figures in shifts.items()
    )
    print_table(("parameter", "shift (σ)", "width ratio"), rows)
    print(f"\nΔχ², exact less emulated: mean {change['mean']:.3g}, scatter {change['scatter']:.3g}")
    print(
        f"importance weights: {min(weights['values']):.3f} to {max(weights['values']):.3f}, "
        f"worth {weights['effective_share']:.1%} of the points"
    )
    finish(
        [
            f"{name} moves by {figures['shift']:+.2f}σ"
            for name, figures in shifts.items()
            if not abs(figures["shift"]) <= tolerance
        ]
    )


def data(
    names: Annotated[list[str] | None, typer.Argument(help="Data sets, or all. Without any, they are listed.")] = None,
    *,
    mirror: Annotated[
        str | None, typer.Option(help="A server laid out as the data folder is, in place of the sources.")
    ] = None,
) -> None:
    """Download published data sets into the data folder, which COSMOFLASH_DATA sets."""
    with needs_extra("fit"):
        from cosmoflash.readers.download import data_sets, download

    if not names:
        print_table(
            ("set", "files here", "of"),
            ((name, sum(file.is_here for file in files), len(files)) for name, files in data_sets().items()),
        )
    else:
        with progress_bars() as show:
            for name in data_sets() if names == ["all"] else names:
                download(name, mirror=mirror, progress=partial(show, name))
    print(f"\nThe data folder is {data_folder()}")
