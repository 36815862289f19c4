"""What the commands share: options, tables and progress bars."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from cosmoflash.core.errors import InputError, needs_extra

_SECONDS_A_LINE = 10
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Solver runs at once; by default, one for each core.")]
Scheduler = Annotated[
    str | None, typer.Option(help="A Dask scheduler's address. Without it, solver runs stay on this machine.")
]
SameSolver = Annotated[
    bool, typer.Option("--same-solver", help="Go on after an edit to the solver that leaves its results as they were.")
]


@contextmanager
def cluster(scheduler: str | None, workers: int | None) -> Iterator[tuple[Any, int | None]]:
    """Yield the executor of a Dask cluster, or None without one, and how many runs go at once."""
    if not scheduler:
        yield None, workers
        return
    with needs_extra("train"):
        from distributed import Client

    with Client(scheduler, set_as_default=False) as client:
        yield client.get_executor(pure=False), workers or max(256, sum(client.nthreads().values()))


def number(text: str, meaning: str) -> float:
    """Return a number that was typed on the command line."""
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{meaning} must be a number, not {text!r}.") from None


def assignments(items: Iterable[str]) -> dict[str, str]:
    """Return ``name=value`` arguments as a mapping."""
    found: dict[str, str] = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not equals or name in found:
            raise InputError(f"{item!r} must be name=value, with each name given once.")
        found[name] = value
    return found


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns. Control characters in a file's text are shown, not obeyed."""
    cells = [
        [f"{cell:.6g}" if isinstance(cell, float) else repr(str(cell))[1:-1] for cell in row] for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def print_accuracy(accuracy: dict[str, Any]) -> None:
    """Print held-out errors."""
    keys = ("68", "95", "99", "100", "unit", "runs")
    rows = (
        (region, name, *(errors[key] for key in keys))
        for region, outputs in accuracy.items()
        for name, errors in outputs.items()
    )
    print_table(("region", "output", "68%", "95%", "99%", "worst", "unit", "runs"), rows)


def finish(problems: Sequence[str]) -> None:
    """Print each problem, and end with status 1 if there is one."""
    for problem in problems:
        print(f"FAILED: {problem}.", file=sys.stderr)
    if problems:
        raise typer.Exit(1)


def _logged() -> Callable[[str, float, float], None]:
    """Return a function that prints a line when a stage starts or ends, and ever more rarely in between."""
    started, printed = time.monotonic(), dict[str, float]()

    def show(stage: str, done: float, total: float) -> None:
        elapsed = time.monotonic() - started
        if stage not in printed or done == total or elapsed - printed[stage] > max(_SECONDS_A_LINE, elapsed / 20):
            printed[stage] = elapsed
            work = f"{done:.12g}" + f" of {total:.12g}" * bool(total)
            print(f"[{elapsed:5.0f} s] {repr(stage)[1:-1]}: {work}", file=sys.stderr, flush=True)

    return show


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float, float], None]]:
    """Yield a function of a stage's name, its work done and its total, which shows a bar for each stage.

    A total of 0 is one that is not known. A log gets lines in place of the bars.
    """
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeElapsedColumn,
        TimeRemainingColumn,
    )

    if not (console := Console(stderr=True)).is_terminal:
        yield _logged()
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=console, refresh_per_second=4) as bars:
        tasks: dict[str, Any] = {}

        def show(stage: str, done: float, total: float) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total or None)

        yield show
