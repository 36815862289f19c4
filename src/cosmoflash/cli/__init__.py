"""The ``cosmoflash`` command."""

import sys

import typer

from cosmoflash.cli import fitting, predicting, training
from cosmoflash.core.errors import FailedError, InputError, MissingExtraError

app = typer.Typer(
    help="CMB, matter and galaxy power spectra in microseconds.", no_args_is_help=True, pretty_exceptions_enable=False
)
for command in (
    predicting.predict, fitting.fit, fitting.compare, fitting.check, training.simulate, training.train,
    training.validate, training.convert, predicting.info, fitting.data,
):  # fmt: skip
    app.command()(command)
app.command("compile")(predicting.compile_models)


def main() -> None:
    """Run the command. Bad input ends with a message and status 2; a result that fails its checks, with status 1."""
    try:
        app(prog_name="cosmoflash")
    except (InputError, MissingExtraError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except FailedError as error:
        print(f"FAILED: {error}.", file=sys.stderr)
        sys.exit(1)
