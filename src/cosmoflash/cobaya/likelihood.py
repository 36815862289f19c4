"""The likelihoods of `cosmoflash.inference`, as a Cobaya likelihood."""

import math
from pathlib import Path
from typing import Any

from cobaya.likelihood import Likelihood

from cosmoflash import parameters
from cosmoflash.cobaya.watching import Watching
from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.parameters import LARGEST
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.suppliers import Emulated


def _analysis(options: dict[str, Any]) -> Any:
    from cosmoflash.inference import Analysis, read_analysis
    from cosmoflash.readers.documents import checked

    if bool(options.get("analysis")) == bool(options.get("likelihoods")):
        raise InputError("give either `analysis`, a bundled name or a file, or a list of `likelihoods`.")
    document = {"likelihoods": options.get("likelihoods") or [], "emulators": options.get("emulators") or {}}
    here = checked(Analysis, document, "CosmoflashLikelihood", {"folder": Path()})
    if not options.get("analysis"):
        return here
    analysis = read_analysis(options["analysis"])
    if analysis.solver:
        raise InputError("an analysis with a solver is learned around its own posterior; run it with `cosmoflash fit`.")
    return analysis.model_copy(update={"emulators": analysis.emulators | here.emulators})


def _as_cobaya(name: str, prior: Any) -> Any:
    """Return a parameter's entry in Cobaya's ``params`` block."""
    if isinstance(prior, float | int):
        return prior
    if isinstance(prior, str):  # a tie, whose name is known to be a plain one
        return {"value": f"lambda {prior}: {prior}"}
    low, high = prior.bounds
    if prior.normal:
        mean, sigma = prior.normal
        ends = (
            {"dist": "truncnorm", "a": (low - mean) / sigma, "b": (high - mean) / sigma}
            if prior.uniform
            else {"dist": "norm"}
        )
        return {"prior": ends | {"loc": mean, "scale": sigma}, "proposal": sigma / 3}
    if prior.log_uniform:
        return {"prior": {"dist": "loguniform", "a": low, "b": high}}
    typical = parameters.typical_value(name)
    return {
        "prior": {"min": low, "max": high},
        "ref": {
            "dist": "norm",
            "loc": typical if typical is not None and low < typical < high else (low + high) / 2,
            "scale": (high - low) / 100,
        },
        "proposal": (high - low) / 100,
    }


class CosmoflashLikelihood(Watching, Likelihood):
    """Any likelihoods that an analysis file can list. They use the emulators directly, so they need no theory block.

    Their nuisance parameters come with the default priors, and an analysis file brings its parameters and priors.
    Cobaya's ``params`` block overrides those. τ has no default, since another likelihood may measure it.
    """

    analysis: str | None = None
    likelihoods: list[Any] | None = None
    emulators: dict[str, str] | None = None
    speed = 2000

    @classmethod
    def get_modified_defaults(cls, defaults: dict[str, Any], input_options: Any = None) -> dict[str, Any]:
        """Add the nuisance parameters, and the analysis file's parameters."""
        analysis = _analysis(dict(input_options or {}))
        priors = {name: prior for name, prior in analysis.joint().priors().items() if name != "tau"}
        return defaults | {
            "params": {name: _as_cobaya(name, prior) for name, prior in (priors | analysis.parameters).items()}
        }

    def initialize(self) -> None:
        """Read the settings, and find out what any function among the likelihoods reads."""
        from cosmoflash.inference.likelihoods import Joint
        from cosmoflash.inference.likelihoods.function import FunctionLikelihood
        from cosmoflash.inference.needs import traced_needs

        with self._logging_refusals():
            self._analysis = _analysis(dict(vars(self)))
            supplier = Emulated(Emulators(self._analysis.emulators))
            functions = Joint.of(*(part for part in self._analysis.likelihoods if isinstance(part, FunctionLikelihood)))
            needs = traced_needs(functions.bind(supplier), supplier, {}, [])
        self._supported = {*parameters.NAMES, *supplier.emulators.further, *needs.missing}

    def get_can_support_params(self) -> list[str]:
        """Return the cosmological parameters, and those that functions read."""
        return list(self._supported)

    def initialize_with_provider(self, provider: Any) -> None:
        """Build the likelihood as a function of the parameters that Cobaya varies."""
        from cosmoflash.inference import Posterior, uniform

        super().initialize_with_provider(provider)
        analysis, constants = self._analysis, provider.model.parameterization.constant_params()
        read = {*analysis.joint().priors(), *self._supported}  # any other name is only the source of ties
        # A constant at a default value must not count as varied, since an emulator may hold it there.
        given = {
            name: constants[name]
            if name in constants and parameters.target_of(name) not in parameters.REQUIRED
            else uniform(-LARGEST, LARGEST)
            for name in self._inputs({})
            if name not in analysis.parameters.values() or name in parameters.NAMES or name in read
        }
        if overridden := [
            name for name, value in analysis.parameters.items() if name in constants and constants[name] != value
        ]:
            self.log.info("Cobaya's params block overrides the analysis file's %s.", ", ".join(overridden))
        with self._logging_refusals():
            self._posterior = Posterior(
                analysis.joint() if analysis.mock is None else analysis.posterior().likelihood,
                given,
                derived_priors=analysis.derived_priors,
                emulators=analysis.emulators,
            )
            if missing := set(self._posterior.names) - set(self.input_params):
                raise InputError(f"these likelihoods need the parameters {', '.join(sorted(missing))}.")
        self._start_watching()

    def logp(self, _derived: Any = None, **values: float) -> float:
        """Return ln L with any derived priors, or −inf outside the emulators' box."""
        x = [values[name] for name in self._posterior.names]
        value, refusal = float(self._posterior.log_likelihood(x)), None
        if value == -math.inf:
            try:
                self._posterior.require_inside(x)
            except OutOfRangeError as error:
                refusal = error
        self._visited(refusal)
        self._latest = value
        return value

    def _last_log_likelihood(self) -> float:
        later = self._likelihoods[self._likelihoods.index(self) + 1 :]  # those before this one have moved on a point
        return float(self._latest + sum(other.current_logp for other in later))
