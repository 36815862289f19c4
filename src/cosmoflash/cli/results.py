"""A prediction as a table, an ``.npz`` file or a plot."""

import csv
import gzip
import io
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cosmoflash.core.errors import InputError, needs_extra
from cosmoflash.core.files import replacing
from cosmoflash.core.portable import Floats

_MOST_CURVES = 50
_SEPARATORS = {".csv": ",", ".tsv": "\t"} | dict.fromkeys(("", ".txt", ".dat", ".out", ".tab", ".asc"), " ")


def format_of(path: Path) -> tuple[str, bool]:
    """Return the suffix that says what a file is to hold, and whether ``.gz`` follows it."""
    compressed = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if compressed else path).suffix.lower()
    suffix = suffix if suffix[1:2].isalpha() else ""  # such as the end of z0.5
    if suffix not in _SEPARATORS and (compressed or suffix not in (".npy", ".npz")):
        raise InputError(f"{path} must end in .npz, .npy, .csv, .tsv, .txt or .dat; text may add .gz.")
    return suffix, compressed


def require_image(path: Path) -> None:
    """Refuse a name that is no image's."""
    with needs_extra("fit"):
        from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path} needs an image's suffix, such as .png or .pdf.")


class Prediction(NamedTuple):
    """Outputs that share the named axes, in that order. A batch comes first, as ``row``."""

    axes: dict[str, Floats]
    outputs: dict[str, Floats]

    @classmethod
    def of(cls, result: Any, options: Mapping[str, Any], rows: int | None) -> Prediction:
        """Name the axes of an emulator's result."""
        axes = ({} if rows is None else {"row": np.arange(rows)}) | {
            name: options[name] for name in ("z", "k") if np.ndim(options.get(name, 0))
        }
        if isinstance(result, Mapping):
            axes |= {name: result[name] for name in ("ell", "k", "x") if name in result}
            return cls(axes, {name: np.asarray(values) for name, values in result.items() if name not in axes})
        if result.ndim > len(axes):
            return cls(axes, dict(zip(("P0", "P2", "P4"), np.moveaxis(result, -1 - ("k" in axes), 0), strict=True)))
        return cls(axes, {options.get("kind", "linear"): result})

    def _on_axes(self, values: Floats) -> Floats:
        shape = tuple(map(len, self.axes.values()))
        if values.shape != shape[: values.ndim]:
            raise InputError("this result does not fit a table; write it to an .npz file.")
        return np.broadcast_to(values.reshape(values.shape + (1,) * (len(shape) - values.ndim)), shape)

    def write_text(self, file: IO[str], separator: str) -> None:
        """Write a row for each point of the axes."""
        grids = np.meshgrid(*self.axes.values(), indexing="ij", copy=False)
        outputs = list(map(self._on_axes, self.outputs.values()))
        header = io.StringIO()
        csv.writer(header, delimiter=separator).writerow(
            name if name[:1].isalnum() else f"'{name}" for name in (*self.axes, *self.outputs)
        )
        file.write("# " * (separator == " ") + header.getvalue().strip() + "\n")
        for index in range(len(grids[0])) if "row" in self.axes else [...]:
            np.savetxt(
                file, np.column_stack([np.ravel(values[index]) for values in (*grids, *outputs)]), "%.10g", separator
            )

    def _table(self) -> Floats:
        """Return `write_text`'s rows, as an array with a named field for each column."""
        grids = np.meshgrid(*self.axes.values(), indexing="ij", copy=False)
        columns = map(np.ravel, (*grids, *map(self._on_axes, self.outputs.values())))
        fields = np.dtype([(name, float) for name in (*self.axes, *self.outputs)])
        return np.column_stack(list(columns)).astype(float).view(fields)[:, 0]

    def save(self, path: Path, parameters: Mapping[str, Any]) -> None:
        """Write the kind of file that the name says. An ``.npz`` holds the parameters too."""
        suffix, compressed = format_of(path)
        with replacing(path) as scratch, (gzip.open if compressed else open)(scratch, "wb") as binary:
            if suffix == ".npz":
                np.savez(binary, **{**parameters, **self.axes, **self.outputs})
            elif suffix == ".npy":
                np.save(binary, self._table())
            else:
                with io.TextIOWrapper(binary, "utf-8") as file:
                    self.write_text(file, _SEPARATORS[suffix])

    def figure(self) -> Any:
        """Return a panel for each output along the last axis."""
        with needs_extra("fit"):
            from matplotlib.figure import Figure

        axis = next(reversed(self.axes), "row")
        if axis == "row":
            raise InputError("a plot needs several values of ℓ, k or z.")
        x = self.axes[axis]
        curves = {name: values for name, values in self.outputs.items() if values.ndim >= len(self.axes)}
        figure = Figure((6, 2.2 * len(curves) + 0.5), layout="constrained")
        order = np.argsort(x)[2 * (x[0] == 0 and axis == "ell") :]
        for panel, (name, values) in zip(
            figure.subplots(len(curves), squeeze=False)[:, 0], curves.items(), strict=True
        ):
            shown = values.reshape(-1, len(x))[:_MOST_CURVES, order]
            panel.plot(x[order], shown.T, linewidth=0.9)
            panel.set(
                xlabel=axis,
                xscale="log" if axis == "k" else "linear",
                yscale="log" if axis != "z" and (shown > 0).all() else "linear",
            )
            panel.set_ylabel(name, parse_math=False)
        return figure
