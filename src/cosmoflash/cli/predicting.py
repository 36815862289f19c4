"""``predict`` and ``info``."""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from cosmoflash.cli.console import Overwrite, assignments, number, print_accuracy, print_table
from cosmoflash.cli.results import Prediction, format_of, require_image
from cosmoflash.core.errors import InputError
from cosmoflash.core.files import replacing, require_outputs
from cosmoflash.core.parameters import Parameter
from cosmoflash.observables.loading import load, shipped
from cosmoflash.observables.options import MAX_POINTS
from cosmoflash.readers.parameter_table import read_parameters, spelled_for

Name = Annotated[str, typer.Argument(help="A shipped emulator's name, or an emulator file.")]
_VALUES = "A number, a list such as 0.1,0.2, or LOW:HIGH:COUNT"


def _values(text: str, name: str) -> Any:
    """Return one number, a list, or a range that is even in z and even in ln k."""
    if ":" not in text:
        numbers = [number(part, name) for part in text.split(",")]
        return np.array(numbers) if "," in text else numbers[0]
    parts = [number(part, name) for part in text.split(":")]
    if len(parts) != 3 or not 1 <= parts[2] <= MAX_POINTS or (name == "k" and min(parts) <= 0):
        raise InputError(f"a range of {name} is LOW:HIGH:COUNT, with positive k and up to {MAX_POINTS:,} points.")
    return (np.geomspace if name == "k" else np.linspace)(parts[0], parts[1], int(parts[2]))


def predict(
    emulator: Name,
    parameters: Annotated[list[str] | None, typer.Argument(help="NAME=VALUE, such as H0=67.4.")] = None,
    *,
    table: Annotated[Path | None, typer.Option(help="A table of cosmologies, with their names as its header.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="An .npz, .npy, .csv, .tsv or .txt file; text may add .gz. Without it, the table is printed."
        ),
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="An image file.")] = None,
    lmax: int | None = None,
    ell_factor: Annotated[bool, typer.Option("--ell-factor", help="Multiply by ℓ(ℓ+1)/2π.")] = False,
    spectra: Annotated[str | None, typer.Option(help="For cmb: some of tt, te, ee, bb and pp, with commas.")] = None,
    unlensed: Annotated[bool, typer.Option("--unlensed", help="For cmb: leave the lensing out.")] = False,
    k: Annotated[str | None, typer.Option(help=f"{_VALUES} (even in ln k), in h/Mpc.")] = None,
    z: Annotated[str | None, typer.Option(help=f"{_VALUES}.")] = None,
    kind: Annotated[str | None, typer.Option(help="For matter: linear, linear_cb, halofit or hmcode.")] = None,
    fiducial: Annotated[str | None, typer.Option(help="For rsd and recon: the fiducial Ω_m, DESI or none.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict for one cosmology, or for a table of them."""
    model = load(emulator)
    require_outputs((out, plot), (table, emulator if emulator not in shipped() else None), overwrite=overwrite)
    if out:
        format_of(out)
    if plot:
        require_image(plot)
    columns = {} if table is None else read_parameters(table, model.signature)
    rows = len(next(iter(columns.values()))) if columns else None
    given = dict[str, Any](columns)
    for typed, value in assignments(parameters or ()).items():
        if (name := spelled_for(model.signature, typed)) in given:
            raise InputError(f"{name} is given twice.")
        given[name] = number(value, name)
    options: dict[str, Any] = {
        name: value
        for name, value in {"lmax": lmax, "kind": kind, "ell_factor": ell_factor or None}.items()
        if value is not None
    }
    options |= {name: _values(text, name) for name, text in (("k", k), ("z", z)) if text is not None}
    if unlensed:
        options["lensed"] = False
    if spectra is not None:
        options["spectra"] = spectra.lower().replace(",", " ").split()
    if fiducial is not None:
        named: dict[str, Any] = {"none": None, "desi": "DESI"}
        options["fiducial"] = named[fiducial.lower()] if fiducial.lower() in named else number(fiducial, "fiducial")
    prediction = Prediction.of(model(given, **options), options, rows)
    figure = plot and prediction.figure()
    if out:
        prediction.save(out, given)
    elif not plot:
        prediction.write_text(sys.stdout, " ")
    if plot and figure:
        with replacing(plot) as scratch:
            figure.savefig(scratch)


def compile_models(
    emulators: Annotated[list[str] | None, typer.Argument(help="Names or files. By default, all shipped ones.")] = None,
) -> None:
    """Compile emulators into the cache, so that later programs reach their full speed within a second."""
    for name, model in {name: load(name) for name in emulators or shipped()}.items():
        start = time.perf_counter()
        options: dict[str, Any] = {"fiducial": 0.31} if model.model in ("rsd", "recon") else {}
        if k_range := getattr(model, "k_range", None):
            options |= {"k": k_range[1], "z": model.z_range[0]}
        model.prepare(**options).compile()
        print(f"{name}: {time.perf_counter() - start:.1f} s", flush=True)


def _if_left_out(parameter: Parameter) -> Any:
    if parameter.optional:
        return parameter.otherwise or "optional"
    return "required" if parameter.default is None else parameter.default


def info(
    emulator: Annotated[
        str | None, typer.Argument(help="A shipped name or a file. Without it, the shipped ones are listed.")
    ] = None,
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, the recipe included, as JSON.")] = False,
) -> None:
    """Show an emulator's parameters, solver and held-out error."""
    if emulator is None:
        print_table(
            ("name", "gives"),
            ((name, (type(load(name)).__doc__ or "").splitlines()[0].replace("``", "")) for name in shipped()),
        )
        return
    model = load(emulator)
    if as_json:
        parameters = {name: asdict(parameter) for name, parameter in model.parameters.items()}
        print(
            json.dumps(
                {"model": model.model, "parameters": parameters, "accuracy": model.accuracy, "recipe": model.recipe},
                indent=2,
            )
        )
        return
    recipe = model.recipe
    facts = {
        "model": model.model,
        "source": model.contents.description.get("source"),
        "solver": recipe.get("solver", {}).get("name"),
    }
    facts |= {
        "settings": recipe.get("solver", {}).get("settings"),
        "versions": recipe["versions"],
        "fixed": recipe.get("fixed"),
    }
    facts |= {name: getattr(model, name, None) for name in ("lmax", "k_range")} | {
        "z_range": recipe.get("parameters", {}).get("z")
    }
    print_table(("model", model.model), ((name, value) for name, value in facts.items() if value and name != "model"))
    print()
    rows = (
        (
            parameter.name,
            parameter.low,
            parameter.high,
            parameter.unit,
            _if_left_out(parameter),
        )
        for parameter in model.parameters.values()
    )
    print_table(("parameter", "low", "high", "unit", "default"), rows)
    if model.accuracy:
        print()
        print_accuracy(model.accuracy)
