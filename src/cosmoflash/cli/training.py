"""``simulate``, ``train``, ``validate`` and ``convert``."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from cosmoflash.cli.console import (
    Overwrite,
    SameSolver,
    Scheduler,
    Workers,
    assignments,
    cluster,
    finish,
    number,
    print_accuracy,
    print_table,
    progress_bars,
)
from cosmoflash.core.errors import InputError, needs_extra
from cosmoflash.core.files import require_outputs
from cosmoflash.observables.loading import load

Runs = Annotated[Path, typer.Argument(help="The data set's folder.")]
Noise = Annotated[Path | None, typer.Option(help="Columns ℓ, N_TT and N_EE in µK², for the σ of CMB spectra.")]
Ends = Annotated[str | None, typer.Option(metavar="LOW:HIGH", help="The ends of the axis, if the file lacks one.")]


def _noise(path: Path | None) -> Any:
    from cosmoflash.readers.arrays import read_columns

    return path and read_columns(path, ("ℓ", "N_TT", "N_EE")).T


def _report_failures(failures: list[tuple[dict[str, float], str]]) -> None:
    if failures:
        print(f"\n{len(failures)} runs failed; `simulate --retry` tries them again.")
        print_table(
            ("runs", "cause"),
            ((count, cause) for cause, count in Counter(cause for _, cause in failures).most_common(8)),
        )


def _require_emulator_file(out: Path, inputs: Any, *, overwrite: bool) -> None:
    require_outputs([out], inputs, overwrite=overwrite)
    if out.suffix.lower() in (".npy", ".npz", ".gz", ".pkl", ".json", ".yaml", ".txt", ".h5"):
        raise InputError(f"{out} would not hold what its name says; an emulator file ends in .safetensors.")


def _ends(text: str, name: str) -> tuple[float, float]:
    low, _, high = text.partition(":")
    return number(low, f"the low end of {name}"), number(high, f"the high end of {name}")


def simulate(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or a shipped recipe's name.")],
    *,
    out: Annotated[Path | None, typer.Option(help="The data set's folder; by default, runs/NAME.")] = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    retry: Annotated[bool, typer.Option("--retry", help="Run the points that failed before, too.")] = False,
    same_solver: SameSolver = False,
) -> None:
    """Run a recipe's solver at every point that the data set lacks."""
    with needs_extra("train"):
        from cosmoflash.training.simulate import simulate as run

    out = out or Path("runs") / Path(recipe).stem
    sys.path.append(str(Path(recipe).absolute().parent))  # a solver's module may lie beside its recipe
    with cluster(scheduler, workers) as (executor, workers), progress_bars() as show:
        dataset = run(
            recipe,
            out,
            executor=executor,
            workers=workers,
            retry=retry,
            same_solver=same_solver,
            progress=lambda tally: show("runs", tally.done, tally.total),
        )
    _report_failures(dataset.failures())
    print(f"The data set is in {out}")


def train(
    runs: Runs,
    *,
    out: Annotated[Path | None, typer.Option(help="The emulator file; by default, NAME.safetensors.")] = None,
    recipe: Annotated[str | None, typer.Option(help="Other networks or targets for the same runs.")] = None,
    noise: Noise = None,
    overwrite: Overwrite = False,
) -> None:
    """Train an emulator, and judge it on held-out runs. A run that was cut short resumes."""
    with needs_extra("train"):
        from cosmoflash.training.train import train as run

    out = out or Path(f"{runs.resolve().name}.safetensors")
    _require_emulator_file(out, (recipe, noise, runs / "runs.sqlite"), overwrite=overwrite)
    with progress_bars() as show:
        emulator = run(
            runs, recipe=recipe, noise=_noise(noise), progress=lambda name, share: show(name, round(100 * share), 100)
        )
    emulator.save(out, overwrite=overwrite)
    description = emulator.contents.description
    for layers, accuracy in description.get("compared", {}).items():
        print(f"With the layers {layers}:")
        print_accuracy(accuracy)
        print()
    print_accuracy(emulator.accuracy)
    print(f"\nThe emulator is in {out}" + ("" if description["misses"] else "\nPASSED: every target is met."))
    finish(description["misses"])


def validate(
    emulator: Annotated[str, typer.Argument(help="A shipped emulator's name, or an emulator file.")],
    runs: Runs,
    *,
    out: Annotated[Path | None, typer.Option(help="The folder for the plots; by default, validation/NAME.")] = None,
    noise: Noise = None,
    covariance: Annotated[Path | None, typer.Option(help="A covariance of the outputs, to report Δχ².")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure an emulator on a data set's held-out runs, as a table and as plots."""
    with needs_extra("train"):
        from cosmoflash.core.folders import result_folder
        from cosmoflash.training import plots
        from cosmoflash.training.dataset import Dataset
        from cosmoflash.training.validate import validate as run

    model = load(emulator)
    out = out or Path("validation") / Path(emulator).stem
    failures = Dataset(runs).failures()
    with result_folder(out) as folder:
        if folder.holds_result() and not overwrite:
            raise InputError(
                f"{out} exists and holds plots; choose another folder, or allow overwriting (--overwrite)."
            )
        folder.require_writable(plots.file_names(Dataset(runs).recipe), overwrite=True)
        report = run(model, runs, noise=_noise(noise), covariance=covariance)
        print_accuracy(report.accuracy)
        _report_failures(failures)
        with folder.replacing_result() as scratch:
            for name, figure in plots.figures(model, report, failures):
                figure.savefig(scratch / name, dpi=75)
    print(f"\nThe plots are in {out}" + "\nPASSED: every target is met." * report.passed)
    finish(report.misses)


def convert(
    package: Annotated[str, typer.Argument(help="capse, emulatelss or cosmopower.")],
    path: Annotated[Path, typer.Argument(help="The network's file; for Capse, one spectrum's folder.")],
    *,
    out: Annotated[Path, typer.Option(help="The emulator file to write.")],
    names: Annotated[str, typer.Option(help="The inputs in order, with commas, if the file lacks them.")] = "",
    ranges: Annotated[
        list[str] | None, typer.Option("--range", metavar="NAME=LOW:HIGH", help="An input's trained range; repeat it.")
    ] = None,
    output: Annotated[str | None, typer.Option(help="The result's key; by default, the file's name.")] = None,
    ell: Ends = None,
    k: Ends = None,
    log10: Annotated[
        bool | None, typer.Option("--log10/--linear", help="For CosmoPower: what the network gives.")
    ] = None,
    amplitude: Annotated[
        str | None, typer.Option(help="For Capse: the input whose exp(input − 3) scales the result, or none.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn another package's published network into an emulator file."""
    from cosmoflash.training.convert import convert as run

    _require_emulator_file(out, [path], overwrite=overwrite)
    box = {name: _ends(text, name) for name, text in assignments(ranges or ()).items()}
    multipoles = _ends(ell, "ell") if ell else None
    if multipoles and not all(0 <= end <= 10**6 for end in multipoles):
        raise InputError("ell must lie between 0 and 1,000,000.")
    emulator = run(
        package,
        path,
        names=names.split(",") if names else list(box) * (package == "emulatelss"),
        ranges=box,
        output=output,
        ell=multipoles and (int(multipoles[0]), int(multipoles[1])),
        k=_ends(k, "k") if k else None,
        log10=log10,
        amplitude=amplitude,
    )
    emulator.save(out, overwrite=overwrite)
    print(f"{emulator!r} is in {out}")
