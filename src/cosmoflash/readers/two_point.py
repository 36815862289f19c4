"""Two-point measurements with their redshift distributions: SACC, and the 2pt FITS of CosmoSIS."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from cosmoflash.core.errors import InputError, needs_extra
from cosmoflash.core.portable import Floats
from cosmoflash.readers.folder import absent
from cosmoflash.readers.text import MAX_BYTES

type Role = Literal["g", "e", "k"]
"""Galaxies' positions, galaxies' shapes, or the convergence of the CMB."""

TYPES = {
    "w": "gg", "gamma_t": "eg", "xi+": "ee", "xi-": "ee", "cosebis": "ee", "w_kg": "kg", "gamma_t_ke": "ke",
    "cl_gg": "gg", "cl_eg": "eg", "cl_ee": "ee", "cl_kg": "kg", "cl_ke": "ke", "cl_kk": "kk",
}  # fmt: skip
"""The statistics that are modelled, with the roles of their two tracers."""
_SACC = {
    "galaxy_density_xi": "w",
    "galaxy_shearDensity_xi_t": "gamma_t",
    "galaxy_shear_xi_plus": "xi+",
    "galaxy_shear_xi_minus": "xi-",
    "galaxy_shear_cosebi_ee": "cosebis",
    "cmbGalaxy_convergenceDensity_xi": "w_kg",
    "cmbGalaxy_convergenceShear_xi_t": "gamma_t_ke",
    "galaxy_density_cl": "cl_gg",
    "galaxy_shearDensity_cl_e": "cl_eg",
    "galaxy_shear_cl_ee": "cl_ee",
    "cmbGalaxy_convergenceDensity_cl": "cl_kg",
    "cmbGalaxy_convergenceShear_cl_e": "cl_ke",
    "cmb_convergence_cl": "cl_kk",
}
_SACC_BY_SPIN = {"cl_00", "cl_0e", "cl_e0", "cl_ee"}  # the tracers' own quantities say what these are
_QUANTITIES = {"galaxy_density": "g", "galaxy_shear": "e", "cmb_convergence": "k"}
_FITS = {
    ("GPR", "GPR"): "w",
    ("G+R", "GPR"): "gamma_t",
    ("G+R", "G+R"): "xi+",
    ("G-R", "G-R"): "xi-",
    ("GPF", "GPF"): "cl_gg",
    ("GEF", "GPF"): "cl_eg",
    ("GEF", "GEF"): "cl_ee",
}
_FAULTS = (OSError, ValueError, KeyError, TypeError, IndexError, AttributeError, EOFError, StopIteration)


class Sample(NamedTuple):
    """A tracer's ``group``, such as one survey's sources, and any dN/dz. ``fault`` says why it cannot be modelled."""

    group: str
    z: Floats | None = None
    dndz: Floats | None = None
    fault: str = ""


class Row(NamedTuple):
    """One measured number.

    Attributes
    ----------
    type, stored_type
        One of `TYPES`, or empty if it is not modelled; and what the file calls it.
    pair
        The tracers, in the order of the type's roles.
    x, edges, window
        Its angle in arcminutes, its multipole or its mode; any bin's two edges; or any weights on each ℓ from 0.
    """

    type: str
    stored_type: str
    pair: tuple[str, ...]
    value: float
    x: float
    edges: tuple[float, float] | None = None
    window: Floats | None = None


class Measurements(NamedTuple):
    """A file's samples by name, its rows, and their covariance if it has one."""

    samples: dict[str, Sample]
    rows: list[Row]
    covariance: Floats | None


def _plain(name: Any) -> str:
    return re.sub(r"\W", "_", str(name), flags=re.ASCII)


def _sacc_sample(name: str, tracer: Any) -> Sample:
    group = re.sub(r"_*\d+$", "", _plain(name)) or "galaxies"
    if hasattr(tracer, "nz"):
        return Sample(group, np.array(tracer.z, float), np.array(tracer.nz, float))
    smoothed = not np.allclose(getattr(tracer, "beam", 1.0), 1.0)
    return Sample(group, fault="has a beam, which is not modelled" * smoothed)


def _sacc_row(point: Any, tracers: Any) -> Row:
    import sacc

    stated = "".join(_QUANTITIES.get(tracers[name].quantity, "?") for name in point.tracers)
    kind, pair = _SACC.get(point.data_type, ""), tuple(map(_plain, point.tracers))
    if point.data_type in _SACC_BY_SPIN:
        kind = next((name for name in (f"cl_{stated}", f"cl_{stated[::-1]}") if name in TYPES), "")
    if (
        kind
        and len(pair) == 2
        and any(role == other != own for role, own, other in zip(stated, TYPES[kind], TYPES[kind][::-1], strict=True))
    ):
        pair = pair[::-1]
    tags, window = point.tags, point.tags.get("window")
    x = tags.get("ell" if kind.startswith("cl") else "n" if kind == "cosebis" else "theta")
    row = Row(kind * (len(pair) == 2 and x is not None), point.data_type, pair, float(point.value), float(x or 0))
    if type(window) is sacc.BandpowerWindow and kind.startswith("cl") and not (window.values % 1).any():
        return row._replace(window=np.bincount(window.values.astype(int), window.weight[:, tags["window_ind"]]))
    if type(window) is sacc.TopHatWindow:
        return row._replace(edges=(float(window.min), float(window.max)))
    return row if window is None else row._replace(type="")


def _from_sacc(path: Path, *, fits: bool) -> Measurements:
    with needs_extra("fit"):
        import sacc

    stored = sacc.Sacc.load_fits(str(path)) if fits else sacc.Sacc.load_hdf5(str(path))
    samples = {_plain(name): _sacc_sample(name, tracer) for name, tracer in stored.tracers.items()}
    if len(samples) < len(stored.tracers):
        raise InputError("two tracers have names that differ only in punctuation")
    rows = [_sacc_row(point, stored.tracers) for point in stored.data]
    return Measurements(samples, rows, stored.covariance.dense if stored.has_covariance() else None)


def _group(extension: str) -> str:
    return _plain(extension.lower().removeprefix("nz_"))


def _fits_samples(table: Any) -> Iterator[tuple[str, Sample]]:
    """Yield each bin of a table of dN/dz, whose values are those at Z_MID, and zero at z = 0."""
    z, group = np.array(table.data["Z_MID"], float), _group(table.name)
    for column in table.columns.names:
        if number := re.fullmatch(r"BIN(\d+)", column, re.IGNORECASE):
            values, start = np.array(table.data[column], float), [0.0] * bool(z[0] > 0 and z[0] <= 1.01 * (z[1] - z[0]))
            yield f"{group}_{int(number[1])}", Sample(group, np.append(start, z), np.append(start, values))


def _fits_rows(table: Any, groups: list[str]) -> Iterator[Row]:
    from astropy import units

    header, data = table.header, table.data
    quantities, order = (header["QUANT1"], header["QUANT2"]), slice(None)
    if quantities not in _FITS:
        quantities, order = quantities[::-1], slice(None, None, -1)
    kind = "cosebis" if table.name.lower() == "en" else _FITS.get(quantities, "")
    kind *= str(header.get("WINDOWS", "SAMPLE")).upper() == "SAMPLE"
    angular = bool(kind) and kind != "cosebis" and not kind.startswith("cl")

    def column(name: str) -> Floats:
        unit = table.columns[name].unit or table.columns["ANG"].unit
        if angular and not unit:
            raise InputError(f"the angles of {table.name} have no unit")
        return np.array(data[name], float) * (units.Unit(unit).to("arcmin") if angular else 1)

    binned = {"ANGLEMIN", "ANGLEMAX"} <= {name.upper() for name in table.columns.names} and kind != "cosebis"
    edges: Any = (
        list(zip(column("ANGLEMIN").tolist(), column("ANGLEMAX").tolist(), strict=True))
        if binned
        else [None] * len(data)
    )
    for *bins, value, x, ends in zip(data["BIN1"], data["BIN2"], data["VALUE"], column("ANG"), edges, strict=True):
        pair = tuple(f"{group}_{int(number)}" for group, number in zip(groups, bins, strict=True))
        yield Row(kind, table.name, pair[order] if kind != "cosebis" else pair, float(value), float(x), ends)


def _from_2pt(file: Any) -> Measurements:
    kernels = [table for table in file if table.header.get("NZDATA")]
    spectra = {table.name.lower(): table for table in file if table.header.get("2PTDATA")}
    named = {name: [_group(table.header[f"KERNEL_{side}"]) for side in (1, 2)] for name, table in spectra.items()}
    present = {_group(table.name) for table in kernels}
    spare = present - {group for groups in named.values() for group in groups}

    def resolved(group: str) -> str:
        """Return a table's name. One that has been renamed is the only unclaimed one that starts with the old name."""
        renamed = [other for other in spare if other.startswith(group)]
        return renamed[0] if group not in present and len(renamed) == 1 else group

    matrix = next((table for table in file if table.name.upper() == "COVMAT"), None)
    order = list(spectra)
    if matrix is not None:
        starts = {
            str(matrix.header[f"NAME_{key[5:]}"]).lower(): start for key, start in matrix.header["STRT_*"].items()
        }
        order = sorted(starts, key=starts.__getitem__)
        sizes = [len(spectra[name].data) for name in order]
        if starts.keys() != spectra.keys() or np.cumsum([0, *sizes[:-1]]).tolist() != sorted(starts.values()):
            raise InputError("the blocks that COVMAT names are not the file's spectra")
    rows = [row for name in order for row in _fits_rows(spectra[name], list(map(resolved, named[name])))]
    samples = dict(sample for table in kernels for sample in _fits_samples(table))
    return Measurements(samples, rows, None if matrix is None else np.array(matrix.data, float))


def read_two_point(source: str) -> Measurements:
    """Return what a SACC file holds, as FITS or HDF5, or a 2pt FITS file."""
    with needs_extra("fit"):
        import h5py
        from astropy.io import fits, registry

    if not (path := Path(source)).is_file():
        raise absent(path, f"the two-point file {path}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB.")
    try:
        with warnings.catch_warnings(action="ignore"):
            if h5py.is_hdf5(path):
                return _from_sacc(path, fits=False)
            with fits.open(path, memmap=False, lazy_load_hdus=False) as file:
                if any(table.header.get("2PTDATA") for table in file):
                    return _from_2pt(file)
            return _from_sacc(path, fits=True)
    except (*_FAULTS, fits.VerifyError, registry.IORegistryError) as error:
        cause = (
            error if isinstance(error, InputError) else f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
        )
        raise InputError(f"cannot read {path} as SACC or 2pt FITS: {cause}") from None
