"""Where a likelihood gets its predictions. `cosmoflash.inference.exact` swaps the exact codes in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.emulator import Emulator
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.prepared import Prepared, namespace_of
from cosmoflash.observables import names
from cosmoflash.observables.loading import load
from cosmoflash.observables.physical import Physical
from cosmoflash.observables.projection import Sampled, refuse_tail

Point = Mapping[str, Array]
"""Cosmological parameters under CAMB's names, and nuisance parameters."""
Predict = Callable[[Point, Point], Any]
"""``predict(point, bias)``, where ``bias`` is under the emulator's own names."""
ROLES = ("cmb", "rsd", "recon", "cleft", "heft", "matter", "background")
_PRIMORDIAL = ("logA", "ns", "tau", *names.SPECTRAL_EXTRAS)


class Folded(NamedTuple):
    """Windowed CMB spectra. Those of spectrum ``s`` are ``coefficients(point)[s] @ matrices[s] + offsets[s]``."""

    coefficients: Callable[[Point], Array]
    matrices: list[Floats]
    offsets: list[Floats]


def highest_needed(windows: Mapping[str, Floats], limit: int) -> int:
    """Return the last ℓ with any weight, or ``limit`` if only a tail lies beyond it. A larger share is refused."""
    for name, window in windows.items():
        weight = np.abs(window[window.any(axis=1)])
        share = (weight[:, limit + 1 :].sum(axis=1) / weight.sum(axis=1)).max()
        refuse_tail(f"a band of {name}", share, f"the spectra's ℓ = {limit}")
    return min(limit, max(int(np.flatnonzero(window.any(axis=0))[-1]) for window in windows.values()))


class _Pool:
    """Samples that one call of an emulator serves, at all their redshifts and wavenumbers.

    Compilation and gradients cost by the call, so this makes several samples nearly as cheap as one.
    """

    def __init__(self, prepare: Callable[..., Predict]) -> None:
        self._prepare = prepare
        self._predict: Predict | None = None
        self._latest: tuple[Point | None, Any] = None, None
        self.axes: dict[str, Floats] = {}

    def add(self, **axes: Any) -> None:
        self.axes = {name: np.union1d(self.axes.get(name, []), values) for name, values in axes.items()}
        self._predict, self._latest = self._prepare(**self.axes), (None, None)

    def __call__(self, point: Point) -> Any:
        known, result = self._latest
        if known is not point and self._predict:
            self._latest = _, result = point, self._predict(point, {})
        return result


class Theory:
    """The emulators of an analysis, loaded when a likelihood first asks.

    Attributes
    ----------
    prepared
        Each function that was handed out, whose limits can cut off a posterior.
    """

    def __init__(self, emulators: Mapping[str, Any] | None = None) -> None:
        self.sources = dict(emulators or {})
        if unknown := self.sources.keys() - set(ROLES):
            raise InputError(f"emulators has {', '.join(unknown)}; its keys are among {', '.join(ROLES)}.")
        self.used: dict[str, Any] = {}
        self.prepared: dict[object, Prepared] = {}
        self._pools: dict[tuple[str, str], _Pool] = {}

    def emulator(self, role: str) -> Any:
        """Return the emulator in a role."""
        if role not in self.used:
            source = self.sources.get(role, role)
            emulator = source if isinstance(source, Emulator) else load(source)
            if emulator.model.removeprefix("plain-") != role:
                raise InputError(f"the emulator given for {role} is of the model {emulator.model}.")
            self.used[role] = emulator
        return self.used[role]

    @property
    def background_emulator(self) -> Any:
        """The user's background, or that of the emulators in use."""
        carriers = [self.used[role] for role in ROLES if isinstance(self.used.get(role), Physical)]
        return carriers[0].background if carriers and "background" not in self.sources else self.emulator("background")

    def background_holds(self, stand_in: str) -> bool:
        """Return whether the built-in background gives this stand-in rightly for every emulator in use."""
        return all(
            stand_in in emulator.signature.stand_ins
            if isinstance(emulator, Physical)
            else emulator.parameters.keys() <= set(names.COSMOLOGY)
            for emulator in self.used.values()
        )

    def cosmology(self, point: Point) -> dict[str, Array]:
        """Return the parameters that go to the emulators."""
        own = {name for emulator in self.used.values() for name in emulator.contents.description["parameters"]} - {
            "z",
            "f",
        }
        return {
            name: value
            for name, value in point.items()
            if name in own or name in names.COSMOLOGY or name in names.DEFAULTS
        }

    def _bound(self, prepared: Prepared, dropped: Sequence[str] = (), key: object = None) -> Predict:
        self.prepared[key or prepared] = prepared
        return lambda point, bias: prepared(
            {**{name: value for name, value in self.cosmology(point).items() if name not in dropped}, **bias}
        )

    def windowed(self, windows: Mapping[str, Floats]) -> Folded:
        """Fold each spectrum's window, shape ``(rows, lmax + 1)``, into the emulator's last linear step."""
        lmax = highest_needed(windows, self.emulator("cmb").lmax)
        form = self.emulator("cmb").linear_form(list(windows), max(lmax, 2))
        cut = [
            np.pad(window, ((0, 0), (0, max(0, lmax + 1 - window.shape[1]))))[:, : lmax + 1].T
            for window in windows.values()
        ]
        matrices = [matrix @ window for matrix, window in zip(form.matrix, cut, strict=True)]
        first = min(int(matrix.any(axis=1).argmax()) for matrix in matrices)
        predict = self._bound(form.coefficients)
        offsets = [offset @ window for offset, window in zip(form.offset, cut, strict=True)]
        return Folded(lambda point: predict(point, {})[:, first:], [matrix[first:] for matrix in matrices], offsets)

    def distances(self, z: Floats) -> Predict:
        """Return the background's geometry at some redshifts."""
        return self._bound(self.emulator("background").prepare(z=z, growth=False), _PRIMORDIAL)

    def _pool(self, key: tuple[str, str], prepare: Callable[..., Prepared], **axes: Any) -> _Pool:
        pool = self._pools.setdefault(key, _Pool(lambda **axes: self._bound(prepare(**axes), key=key)))
        pool.add(**axes)
        return pool

    def growth(self, z: float) -> Callable[[Point], tuple[Array, Array, Array]]:
        """Return σ8 today, and σ8,cb and the growth rate at a redshift."""
        pool = self._pool(("background", ""), self.background_emulator.prepare, z=z)

        def growth(point: Point) -> tuple[Array, Array, Array]:
            found, place = pool(point), int(np.searchsorted(pool.axes["z"], z))
            return found["sigma8"], found["sigma8_cb"][place], found["growth_rate"][place]

        return growth

    def terms(self, model: str, sampled: Sampled, z: float, fiducial: Any, **options: str) -> Callable[[Point], Array]:
        """Return the projected multipoles of each of a model's terms, shape ``(terms, rows)``."""

        def prepare(**axes: Floats) -> Prepared:
            named = self.emulator(model).prepare(fiducial=fiducial, output="terms", **options, **axes)
            shape = len(axes["z"]), -1, 3 * len(axes["k"])
            return Prepared(named.signature, named.program, lambda values, _: values.reshape(shape))

        pool = self._pool((model, repr((fiducial, options))), prepare, k=sampled.k, z=z)

        def terms(point: Point) -> Array:
            spread = pool.axes["k"][:, None] == sampled.k
            own = pool(point)[int(np.searchsorted(pool.axes["z"], z))]
            return namespace_of(own).matmul(own, np.vstack(spread @ sampled.matrix.reshape(3, len(sampled.k), -1)))

        return terms

    def limber(self, model: str, **options: Any) -> Predict:
        """Return the angular spectra."""
        limber = self.emulator(model).prepare_limber(matter=self.emulator("matter"), **options)
        self.prepared[limber] = limber.tracer
        return lambda point, bias: limber({**self.cosmology(point), **bias})
