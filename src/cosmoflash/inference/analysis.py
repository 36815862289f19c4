"""An analysis file: likelihoods, priors, emulators and a sampler."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.inference.learning.settings import LearnedSolver, Resources
from cosmoflash.inference.likelihoods import LIKELIHOODS, Joint, Likelihood
from cosmoflash.inference.likelihoods.base import Name
from cosmoflash.inference.likelihoods.function import from_address, from_function
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.priors import Prior, PriorOrValue
from cosmoflash.inference.sampling.settings import Progress, Sampler
from cosmoflash.observables.loading import shipped
from cosmoflash.readers.documents import Section, checked, read_yaml
from cosmoflash.readers.folder import data_sets

BUNDLED = Path(__file__).parent / "analyses"


def likelihood_from(entry: Any, folder: Path) -> Likelihood:
    """Return the likelihood for a name or a function, or for a mapping from one name to its settings."""
    if callable(entry):
        return entry if isinstance(entry, Likelihood) else from_function(entry)
    if not isinstance(entry, str) and not (isinstance(entry, dict) and len(entry) == 1):
        raise InputError("each likelihood is a name, or a name with its settings indented under it")
    ((name, settings),) = ({entry: None} if isinstance(entry, str) else entry).items()
    if ":" in str(name):
        return from_address(name, settings or {}, folder)
    if str(name).lower() not in LIKELIHOODS:
        raise InputError(f"{name!r} is neither module:function nor one of {', '.join(sorted(LIKELIHOODS))}")
    return checked(LIKELIHOODS[name.lower()], settings or {}, name, {"folder": folder})


class Analysis(Section):
    """What `cosmoflash fit` runs. ``docs/fitting.md`` explains each key."""

    format: Literal[1] = 1
    likelihoods: list[Likelihood]
    parameters: dict[str, PriorOrValue | Name] = Field(default_factory=dict)
    derived_priors: dict[str, Prior] = Field(default_factory=dict)
    mock: dict[str, float] | None = None
    assume_independent: bool = False
    emulators: dict[str, str] = Field(default_factory=dict)
    solver: LearnedSolver | None = None
    sampler: Sampler = Sampler()
    plot: list[str] = Field(default_factory=list, max_length=20)
    blind: bool = False

    @field_validator("likelihoods", mode="before")
    @classmethod
    def _named(cls, entries: Any, info: ValidationInfo) -> list[Likelihood]:
        if isinstance(entries, dict):
            entries = [{name: settings} for name, settings in entries.items()]
        folder = (info.context or {}).get("folder", Path())
        return [likelihood_from(entry, folder) for entry in (entries if isinstance(entries, list) else [entries])]

    @field_validator("solver", mode="before")
    @classmethod
    def _by_name(cls, solver: Any) -> Any:
        return {"name": solver} if isinstance(solver, str) else solver

    @field_validator("emulators")
    @classmethod
    def _located(cls, files: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        folder = (info.context or {}).get("folder", Path())
        return {
            role: name if name in shipped() else str((folder / Path(name).expanduser()).absolute())
            for role, name in files.items()
        }

    def joint(self) -> Joint:
        """Return the sum of the likelihoods, with their own data."""
        return Joint.of(*self.likelihoods, assume_independent=self.assume_independent)

    def data_sets(self) -> list[str]:
        """Return the published sets that the likelihoods read, of themselves or by the paths in their settings."""
        parts = [part for likelihood in self.likelihoods for part in likelihood.parts]
        settings = repr([dict(part) for part in parts])
        named = [
            name for name, files in data_sets().items() if any(repr(str(file.path))[1:-1] in settings for file in files)
        ]
        return list(dict.fromkeys([*(name for part in parts for name in part.among(parts).data_sets()), *named]))

    def posterior(self, *, resources: Resources | None = None, progress: Progress = lambda *_: None) -> Posterior:
        """Read the data, and return the posterior. With a ``solver``, that takes any rounds of runs still to do."""
        if self.solver:
            from cosmoflash.inference.learning.learn import learned_posterior

            return learned_posterior(self, resources or Resources(), progress)
        if resources and resources != Resources():
            raise InputError("a scheduler, workers and same-solver have no effect in an analysis without a solver.")
        return Posterior(
            self.joint(), self.parameters, derived_priors=self.derived_priors, emulators=self.emulators, mock=self.mock
        )

    def require_plotted(self, posterior: Posterior) -> None:
        """Refuse a name under ``plot`` that the chains will not have."""
        if unknown := [name for name in self.plot if name not in (*posterior.names, *posterior.derived_names)]:
            raise InputError(f"plot names {', '.join(unknown)}, which is neither sampled nor derived.")

    def document(self) -> dict[str, Any]:
        """Return the analysis as YAML data, with absolute paths."""
        likelihoods = [part.entry() for likelihood in self.likelihoods for part in likelihood.parts]
        return {"format": self.format, "likelihoods": likelihoods} | self.model_dump(
            exclude={"likelihoods"}, exclude_none=True
        )


def bundled() -> list[str]:
    """Return the names of the analyses that come with the package."""
    return sorted(path.stem for path in BUNDLED.glob("*.yaml"))


def read_analysis(source: PathLike) -> Analysis:
    """Return a bundled analysis, or the one in a YAML file. Its paths start from that file's folder."""
    path = BUNDLED / f"{source}.yaml" if source in bundled() else Path(source)
    if not path.is_file():
        raise InputError(f"{str(source)!r} is neither a file nor a bundled analysis ({', '.join(bundled())}).")
    document = read_yaml(path)
    if document.get("format", 1) != 1:
        raise InputError(f"{path} has format {document['format']!r:.12}, and this release reads 1; upgrade cosmoflash.")
    if isinstance(sampler := document.get("sampler"), dict) and "series" in sampler:
        del sampler["series"]  # stored analyses have this setting, and state the default of every other
        sampler["warmup"] = None if sampler.get("warmup") == 300 else sampler.get("warmup")
    return checked(Analysis, document, path, {"folder": path.parent})
