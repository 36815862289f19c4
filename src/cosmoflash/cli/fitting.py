"""``fit``, ``check`` and ``data``."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from cosmoflash.cli.console import (
    Overwrite,
    SameSolver,
    Scheduler,
    Workers,
    cluster,
    finish,
    print_table,
    progress_bars,
)
from cosmoflash.core.errors import InputError, MissingDataError, needs_extra
from cosmoflash.readers.folder import data_folder, data_sets


def fit(
    analysis: Annotated[
        str,
        typer.Argument(help="A YAML file, or a bundled analysis such as act-dr6, planck, p-act or planck-desi-w0wa."),
    ],
    *,
    out: Annotated[Path | None, typer.Option(help="The folder for the results; by default, fits/NAME.")] = None,
    method: Annotated[
        str | None, typer.Option(help="hmc-jumps, nested, nuts, mclmc, mclmc-unadjusted or pathfinder.")
    ] = None,
    draws: Annotated[int | None, typer.Option(help="For each chain; by default, until they converge.")] = None,
    seed: int | None = None,
    evidence: Annotated[bool, typer.Option("--evidence", help="Compute ln Z too.")] = False,
    fisher: Annotated[bool, typer.Option("--fisher", help="Give the Fisher forecast, without sampling.")] = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    same_solver: SameSolver = False,
    overwrite: Overwrite = False,
) -> None:
    """Fit data, and write chains, plots and summary.json. A run that was cut short resumes."""
    with needs_extra("fit"):
        import getdist  # noqa: F401, so that its absence shows before the sampling and not after

        from cosmoflash.inference import read_analysis
        from cosmoflash.inference.fit import fit as run
        from cosmoflash.inference.learning.settings import Resources
        from cosmoflash.readers.documents import checked

    chosen = read_analysis(analysis)
    out = out or Path("fits") / (Path(analysis).stem + "-fisher" * fisher)
    options = {"method": method, "draws": draws, "seed": seed, "evidence": evidence or None}
    changes = {name: value for name, value in options.items() if value is not None}
    if fisher and changes:
        raise InputError(f"--{next(iter(changes))} has no effect with --fisher, which does not sample.")
    chosen = chosen.model_copy(
        update={"sampler": checked(type(chosen.sampler), dict(chosen.sampler) | changes, "the options")}
    )
    try:
        with cluster(scheduler, workers) as where, progress_bars() as show:
            resources = Resources(*where, same_solver)
            chains = run(chosen, out, overwrite=overwrite, fisher=fisher, resources=resources, progress=show)
    except MissingDataError as error:
        missing = str(error).partition("; run")[0]
        raise InputError(
            f"{missing}; to fetch all that the fit needs, run: cosmoflash data {shlex.quote(analysis)}"
        ) from None
    _print_summary(json.loads((out / "summary.json").read_bytes()))
    print(f"results are in {out}")
    finish(chains.problems)


def _print_shifts(report: dict[str, Any]) -> None:
    rows = (
        (
            name,
            f"{figures['shift']:+.4f} ± {figures['shift_error']:.4f}",
            f"{figures['width_ratio']:.4f} ± {figures['width_error']:.4f}",
        )
        for name, figures in report["parameters"].items()
    )
    print_table(("parameter", "shift (σ)", "width ratio"), rows)
    change = report["delta_chi2"]
    print(f"\nΔχ², exact less emulated: mean {change['mean']:.3g}, scatter {change['scatter']:.3g}")


def _print_summary(summary: dict[str, Any]) -> None:
    from cosmoflash.inference.priors import described
    from cosmoflash.inference.results.limits import constraint

    for note in summary["notes"]:
        print(f"note: {note}.", file=sys.stderr)
    priors, sampled = summary["priors"], summary["method"] != "fisher"
    header = ("parameter", "68%", "95%", *("ess", "r_hat") * sampled, "prior")
    rows = [
        (
            name,
            *(constraint(figures, level) for level in (68, 95)),
            *(round(figures["ess"]), f"{figures['r_hat']:.4f}") * sampled,
            "; ".join(described(priors[key]) for key in (name, f"derived {name}") if key in priors),
        )
        for name, figures in summary["parameters"].items()
    ]
    print_table(header, rows)
    if rest := [key for key in priors if key.removeprefix("derived ") not in summary["parameters"]]:
        print(f"\nalso: {'; '.join(f'{key} {described(priors[key])}' for key in rest)}")
    chi2 = {name: found for name, found in summary["chi2"].items() if name != "total"}
    rows = [(name, f"{found['value']:z.2f}", found["points"] or "") for name, found in chi2.items()]
    print()
    print_table(("likelihood", "χ²", "points"), [*rows, ("total", f"{summary['chi2']['total']:z.2f}", "")])
    if solver := summary.get("solver"):
        print(f"\n{summary['solver_runs']} solver runs, in {solver['data_set']}. On fresh ones in the last two rounds:")
        _print_shifts(solver)
    if "log_evidence" in summary:
        print(f"\nln Z = {summary['log_evidence']:.3f} ± {summary['log_evidence_error']:.3f}")
    modes = f"{summary.get('modes')} mode{'s' * (summary.get('modes') != 1)}"
    draws = f"{summary['chains'] * summary['draws']} draws, {summary['divergences']} divergences, {modes}"
    print(f"\n{summary['method']}: {draws}" if sampled else "\nFisher forecast")


def compare(
    fits: Annotated[list[Path], typer.Argument(help="Folders of fits, or file roots of other GetDist chains.")],
    *,
    out: Annotated[Path, typer.Option(help="The folder for the plot and the tables.")] = Path("comparison"),
    parameters: Annotated[str | None, typer.Option(help="Names, separated by commas.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="A fit's name in the plot and tables; once for each.")] = None,
    burn_in: Annotated[
        float | None, typer.Option(help="The share of other codes' chains to drop; by default 0.3.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Overlay fits, tabulate their constraints, and compare each with the first: Δχ², Δ ln Z and tension."""
    with needs_extra("fit"):
        from cosmoflash.inference.compare import compare as run

    names = parameters.replace(",", " ").split() if parameters else None
    comparison = run(fits, out, parameters=names, labels=label, burn_in=burn_in, overwrite=overwrite)
    header, *rows = comparison.table()
    print_table(header, rows)
    for note in comparison.notes:
        print(f"note: {note}.", file=sys.stderr)
    print(f"\nresults are in {out}")
    finish(comparison.problems)


def check(
    folder: Annotated[Path, typer.Argument(help="The folder of a finished fit.")],
    *,
    points: Annotated[int, typer.Option(help="How many of the chain's points to rerun.")] = 50,
    tolerance: Annotated[float, typer.Option(help="The largest shift, in σ, that passes.")] = 0.1,
    workers: Workers = None,
    same_solver: SameSolver = False,
) -> None:
    """Rerun the exact codes at points of a chain, and report how far the emulators moved the result."""
    with needs_extra("all"):
        from cosmoflash.inference.check import check as run

    with progress_bars() as show:
        report = run(folder, points=points, workers=workers, same_solver=same_solver, progress=partial(show, "points"))
    shifts, weights = report["parameters"], report["weights"]
    _print_shifts(report)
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


def _sets_of(name: str) -> list[str]:
    """Return a data set's own name, or the sets that an analysis needs."""
    if name in data_sets():
        return [name]
    from cosmoflash.inference.analysis import bundled, read_analysis

    if name not in bundled() and not Path(name).is_file():
        raise InputError(
            f"{name!r} is neither a file, a bundled analysis ({', '.join(bundled())}) "
            f"nor a data set ({', '.join(data_sets())})."
        )
    return read_analysis(name).data_sets()


def data(
    names: Annotated[
        list[str] | None, typer.Argument(help="Data sets, analyses, or all. Without any, the sets are listed.")
    ] = None,
    *,
    mirror: Annotated[
        str | None, typer.Option(help="A server laid out as the data folder is, in place of the sources.")
    ] = None,
) -> None:
    """Download published data sets into the data folder, which COSMOFLASH_DATA sets."""
    with needs_extra("fit"):
        from cosmoflash.readers.download import download, is_here

    if not names:
        print_table(
            ("set", "files here", "of"),
            ((name, sum(map(is_here, files)), len(files)) for name, files in data_sets().items()),
        )
    else:
        wanted = data_sets() if names == ["all"] else dict.fromkeys(one for name in names for one in _sets_of(name))
        with progress_bars() as show:
            for name in wanted:
                download(name, mirror=mirror, progress=partial(show, name))
    print(f"\nThe data folder is {data_folder()}")
