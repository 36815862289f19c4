"""Likelihoods, priors and samplers. This needs the ``fit`` extra."""

from cosmoflash.core.errors import needs_extra

with needs_extra("fit"):
    from cosmoflash.inference.analysis import Analysis, read_analysis
    from cosmoflash.inference.fisher_forecast import forecast
    from cosmoflash.inference.likelihoods import CLASSES, Joint, Likelihood, from_function
    from cosmoflash.inference.optimise import best_fit, fisher, profile
    from cosmoflash.inference.posterior import Posterior
    from cosmoflash.inference.priors import Prior, log_uniform, normal, uniform
    from cosmoflash.inference.results.chains import Chains
    from cosmoflash.inference.sampling.sampler import sample

__all__ = [
    "Analysis",
    "Chains",
    "Joint",
    "Likelihood",
    "Posterior",
    "Prior",
    "best_fit",
    "fisher",
    "forecast",
    "from_function",
    "log_uniform",
    "normal",
    "profile",
    "read_analysis",
    "sample",
    "uniform",
]
__all__ += CLASSES
globals().update(CLASSES)
