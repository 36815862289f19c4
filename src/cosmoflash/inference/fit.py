"""Run an analysis into a folder."""

from pathlib import Path
from typing import Any

import jax

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.inference.analysis import Analysis
from cosmoflash.inference.compiling import keep_compiled_code
from cosmoflash.inference.fisher_forecast import forecast
from cosmoflash.inference.learning.settings import Resources
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.results import plots
from cosmoflash.inference.results.chains import Chains
from cosmoflash.inference.results.folder import ANALYSIS, PLOTS, STATE, SUMMARY, fit_folder, require_room_for_chains
from cosmoflash.inference.sampling.checkpoint import read_state
from cosmoflash.inference.sampling.sampler import sample
from cosmoflash.inference.sampling.settings import Progress
from cosmoflash.readers.documents import yaml_text


def _plot(analysis: Analysis, posterior: Posterior, chains: Chains, folder: Path) -> None:
    cosmological = [name for name in posterior.names if posterior.emulators.knows(name)]
    shown = [
        name
        for name in analysis.plot or (cosmological or posterior.names)[: plots.MOST_SHOWN]
        if name in chains.statistics
    ]
    if chains.moved and shown:
        plots.triangle([chains.to_getdist(blind=analysis.blind)], shown, folder / "triangle", blind=analysis.blind)
    with jax.enable_x64(True):
        if curves := posterior.term.curves(posterior.cosmology(posterior.vector(chains.facts["best_fit"]))):
            plots.data_and_model(curves, folder / "data")


@keep_compiled_code()
def fit(
    analysis: Analysis,
    folder: PathLike,
    *,
    overwrite: bool = False,
    fisher: bool = False,
    resources: Resources | None = None,
    progress: Progress = lambda *_: None,
) -> Chains:
    """Sample, and write the chains, ``summary.json`` and the plots. A run that was cut short resumes.

    With ``fisher``, the chains are those of `cosmoflash.inference.forecast`.
    """
    resolved = yaml_text(analysis.document())
    if analysis.solver and Path(folder).exists():  # before any run is spent
        with fit_folder(folder) as results:
            require_room_for_chains(results, ANALYSIS, *PLOTS, overwrite=overwrite)
    posterior = analysis.posterior(resources=resources, progress=progress)
    analysis.require_plotted(posterior)
    with fit_folder(folder) as results:
        require_room_for_chains(results, ANALYSIS, *PLOTS, overwrite=overwrite)
        read_state(checkpoint := results.path / STATE)
        if fisher and checkpoint.exists() and not overwrite:
            raise InputError(f"{results.path} holds an unfinished fit; use another folder, or --overwrite.")
        settings: dict[str, Any] = dict(analysis.sampler) | {
            "checkpoint": checkpoint,
            "restart": overwrite,
            "progress": progress,
        }
        chains = forecast(posterior) if fisher else sample(posterior, **settings)
        with results.replacing_result(last=SUMMARY) as scratch:
            (scratch / ANALYSIS).write_text(resolved, encoding="utf-8")
            chains.write_files(scratch, blind=analysis.blind)
        checkpoint.unlink(missing_ok=True)
        with results.adding_files() as scratch:  # after the chains are safe
            _plot(analysis, posterior, chains, scratch)
    return chains
