"""The recipe: everything needed to make an emulator again."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, StringConstraints, field_validator, model_validator

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.cosmology.camb_settings import has_equation_of_state
from cosmoflash.observables.loading import MODELS, PRETRAINED
from cosmoflash.parameters import TABLE
from cosmoflash.readers.documents import Section, checked, read_yaml

Interval = tuple[float, float]
RegionName = Annotated[str, StringConstraints(pattern=r"^[\w-]+$", max_length=60)]
MAX_RUNS = 10**7
MAX_FAST_ROWS = 10**5
_MAX_ANCESTORS = 8


class Solver(Section):
    """The exact code and its settings. ``timeout`` is in seconds for one run, and ``memory`` in GB for one process."""

    name: str
    settings: dict[str, Any] = Field(default_factory=dict)
    timeout: float = Field(3600, gt=0)
    memory: float = Field(4, gt=0)


class FastGroup(Section):
    """Parameters that one solver run varies cheaply. Several groups are crossed."""

    names: list[str] = Field(min_length=1)
    count: int = Field(gt=0, le=10_000)


class Region(Section):
    """A part of the box, and how many runs fill it.

    ``where`` limits derived numbers, and a YHe of None in ``box`` is that of BBN.
    ``weight`` scales its errors in training. Raising ``fresh`` draws other held-out points, for use after tuning.
    """

    runs: int = Field(0, ge=0, le=MAX_RUNS)
    held_out: int = Field(0, ge=0, le=MAX_RUNS)
    box: dict[str, Interval | float | None] = Field(default_factory=dict)
    where: dict[Literal["thetastar", "sigma8"], Interval] = Field(default_factory=dict)
    method: Literal["sobol", "korobov", "latin", "chain", "edges", "corners", "stencil"] = "sobol"
    chain: str | None = None
    burn_in: float | None = Field(None, ge=0, lt=1)
    inflate: float = Field(2.0, gt=0)
    widen: float = Field(0.03, ge=0, le=1)
    seed: int = Field(0, ge=0)
    fresh: int = Field(0, ge=0)
    weight: float = Field(1.0, gt=0)


class Stage(Section):
    """A stretch of Adam at one learning rate, with the training set cut into ``batches``."""

    rate: float = Field(gt=0)
    epochs: PositiveInt
    batches: PositiveInt = 1


class NetworkPlan(Section):
    """How one network is built and fitted. ``docs/training.md`` explains each key."""

    layers: list[PositiveInt] = Field([64, 64, 64], min_length=1, max_length=32)
    activation: Literal["swish", "tanh", "gated"] = "swish"
    components: PositiveInt = 96
    budget: float = Field(0.05, ge=0)
    labels: int = Field(20_000, ge=0, le=MAX_RUNS)
    teacher_rows: int = Field(2000, ge=8, le=20_000)
    steps: PositiveInt = 6000
    batch: PositiveInt = 512
    rate: float = Field(5e-3, gt=0)
    robust: bool = False
    stages: list[Stage] = Field(default_factory=list)
    scaling: Literal["whiten", "standard", "minmax"] = "whiten"
    transform: Literal["auto", "none", "log", "asinh"] = "auto"
    basis: Literal["pca", "chebyshev", "none"] = "pca"
    amplitude: dict[str, float] = Field(default_factory=dict)
    seed: int = Field(0, ge=0)


PRESETS: dict[str, dict[str, Any]] = {
    # DeRose et al. (2022, arXiv:2112.05889), section 3
    "derose": {
        "layers": [128] * 4,
        "activation": "gated",
        "scaling": "standard",
        "transform": "asinh",
        "components": 104,
        "budget": 0,
        "labels": 0,
        "stages": [{"rate": 10.0 ** -(2 + stage), "epochs": 30, "batches": 320 * 2**stage} for stage in range(5)],
    },
    # Bonici, Bianchini & Ruiz-Zapatero (arXiv:2307.14339); the schedule is ours
    "capse": {
        "layers": [64] * 5,
        "activation": "tanh",
        "scaling": "minmax",
        "transform": "none",
        "basis": "none",
        "amplitude": {"logA": 1},
        "labels": 0,
        "stages": [{"rate": rate, "epochs": 1000, "batches": 16} for rate in (3e-3, 1e-3, 3e-4, 1e-4, 1e-5)],
    },
}
"""Published architectures, which ``network`` can name in place of its keys."""


class Recipe(Section):
    """A solver, a parameter box, a design and the networks to fit."""

    format: Literal[1] = 1
    model: str = "plain"
    base: str | None = None
    solver: Solver
    reference: Solver | None = None
    parameters: dict[str, Interval] = Field(min_length=1, max_length=200)
    fixed: dict[str, float] = Field(default_factory=dict)
    w_plus_wa: float = Field(-0.5, le=0)
    fast: list[FastGroup] = Field(default_factory=list, max_length=4)
    design: dict[RegionName, Region] = Field({"whole": Region(runs=300, held_out=40)}, min_length=1)
    outputs: list[str] = Field(default_factory=list)
    network: NetworkPlan = NetworkPlan()
    heads: dict[str, NetworkPlan] = Field(default_factory=dict)
    compare: list[list[PositiveInt]] = Field(default_factory=list)
    order: int = Field(4, ge=1, le=10)
    covariance: str | None = None
    target: float | dict[str, dict[str, dict[int, float]]] = 1e-3

    @field_validator("network", mode="before")
    @classmethod
    def _preset(cls, network: Any) -> Any:
        if isinstance(network, str) and network.lower() not in PRESETS:
            raise ValueError(f"{network!r} is not one of the presets {', '.join(PRESETS)}")
        return PRESETS[network.lower()] if isinstance(network, str) else network

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.model not in MODELS:
            raise ValueError(f"model {self.model!r} is not one of {', '.join(MODELS)}")
        for name, (low, high) in self.parameters.items():
            if not low < high:
                raise ValueError(f"parameters.{name} must be [low, high]; put a single value under `fixed`")
        if both := self.parameters.keys() & self.fixed.keys():
            raise ValueError(f"{', '.join(both)} cannot be both varied and fixed")
        for name in (*self.fast_names, *(name for region in self.design.values() for name in region.box)):
            if name not in self.parameters:
                raise ValueError(f"{name}, named under `fast` or in a region's box, is not among the parameters")
        for name, value in (item for region in self.design.values() for item in region.box.items()):
            if value is None and name != "YHe":
                raise ValueError(f"{name} has no value in a region's box")
        for name, ends in self.parameters.items():
            if name in TABLE and TABLE[name].choices not in ((), ends):
                raise ValueError(f"parameters.{name} can only be {list(TABLE[name].choices)}")
        if math.prod(group.count for group in self.fast) > MAX_FAST_ROWS:
            raise ValueError(f"the counts under `fast` multiply to over the limit of {MAX_FAST_ROWS:,} rows for a run")
        if not self.slow_names:
            raise ValueError("at least one parameter must be slow")
        if any((region.method == "chain") != bool(region.chain) for region in self.design.values()):
            raise ValueError("`method: chain` and `chain: FOLDER` go together")
        return self

    def require_effects(self) -> None:
        """Refuse a key that this recipe would ignore."""
        idle = {
            "order": self.order != Recipe.model_fields["order"].default and self.model != "taylor",
            "w_plus_wa": self.w_plus_wa != Recipe.model_fields["w_plus_wa"].default and "wa" not in self.parameters,
            "base": bool(self.base) and self.model in ("plain", "plain-cmb", "taylor"),
            "outputs": bool(self.outputs) and self.model not in ("plain", "plain-cmb", "taylor", "cmb"),
            "network": self.model == "taylor" and (self.network != NetworkPlan() or bool(self.heads or self.compare)),
        }
        for name, region in self.design.items():
            unchained = region.method != "chain"
            idle[f"design.{name}.inflate"] = unchained and region.inflate != Region().inflate
            idle[f"design.{name}.burn_in"] = unchained and region.burn_in is not None
        if keys := [key for key, ignored in idle.items() if ignored]:
            raise InputError(f"`{keys[0]}` has no effect in this recipe, of the model {self.model}; remove it.")

    @property
    def fast_names(self) -> list[str]:
        """The parameters that vary within one run."""
        return [name for group in self.fast for name in group.names]

    @property
    def slow_names(self) -> list[str]:
        """The parameters that need a run of their own."""
        return [name for name in self.parameters if name not in self.fast_names]

    def plan(self, head: str) -> NetworkPlan:
        """Return ``network`` with the keys that ``heads`` sets for one head."""
        changes = self.heads.get(head, NetworkPlan())
        return self.network.model_copy(update={key: getattr(changes, key) for key in changes.model_fields_set})

    def document(self) -> dict[str, Any]:
        """Return the recipe as JSON data."""
        heads = {name: self.plan(name).model_dump(mode="json") for name in self.heads}
        return self.model_dump(mode="json") | {"heads": heads}


def _inherit(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Keep the parent's physics, box and solver settings, or those under its ``template``.

    Its design, networks and targets were made for its own box.
    """
    parent = parent | parent.get("template", {})
    merged = {key: parent[key] for key in ("model", "base", "solver", "reference", "fast") if key in parent} | child
    for key in ("solver", "reference"):
        if key in parent and key in child and child[key].get("name", parent[key]["name"]) == parent[key]["name"]:
            merged[key] = (
                parent[key]
                | child[key]
                | {"settings": parent[key].get("settings", {}) | child[key].get("settings", {})}
            )
    for key, other in (("parameters", "fixed"), ("fixed", "parameters")):
        merged[key] = {
            name: value for name, value in parent.get(key, {}).items() if name not in child.get(other, {})
        } | child.get(key, {})
        if not has_equation_of_state(merged.get("solver", {}).get("settings", {})):
            merged[key] = {
                name: value
                for name, value in merged[key].items()
                if name not in ("w", "wa") or name in child.get(key, {})
            }
    return merged


def _document(source: PathLike, folder: Path, depth: int) -> dict[str, Any]:
    shipped = {path.stem: path for path in PRETRAINED.glob("*.yaml")}
    path = shipped.get(str(source) if (folder / source).is_file() else str(source).lower(), folder / source)
    if not path.is_file():
        raise InputError(f"{str(source)!r} is neither a file nor a shipped recipe ({', '.join(sorted(shipped))}).")
    if depth > _MAX_ANCESTORS:
        raise InputError(f"{path} extends itself, or has more than {_MAX_ANCESTORS} ancestors.")
    document = read_yaml(path)
    if document.get("format", 1) != 1:
        raise InputError(f"{path} has format {document['format']!r:.12}, and this release reads 1; upgrade cosmoflash.")
    for region in document["design"].values() if isinstance(document.get("design"), dict) else ():
        if (
            isinstance(region, dict)
            and isinstance(chain := region.get("chain"), str)
            and any((path.parent / chain).parent.glob(f"{Path(chain).name}*"))
        ):
            region["chain"] = str(path.parent / chain)
    for key in ("base", "covariance"):  # paths start from the recipe's folder
        if isinstance(document.get(key), str) and document[key] not in shipped:
            document[key] = str((path.parent / document[key]).absolute())
    if (parent := document.pop("extends", None)) is None:
        return document
    try:
        return _inherit(_document(str(parent), path.parent, depth + 1), document)
    except TypeError, AttributeError, KeyError:
        raise InputError(f"{path}: `solver`, `parameters` and `fixed` must be mappings.") from None


def read_recipe(source: PathLike | Recipe) -> Recipe:
    """Return a shipped recipe, or the one in a YAML file."""
    if isinstance(source, Recipe):
        return source
    document = _document(source, Path(), 0)
    document.pop("template", None)
    return checked(Recipe, document, source)
