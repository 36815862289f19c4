"""Draws from a posterior, on disk as GetDist text beside ``summary.json``."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.portable import Floats
from cosmoflash.inference.results.folder import SUMMARY, fit_folder, require_room_for_chains
from cosmoflash.inference.results.labels import label_of
from cosmoflash.inference.results.limits import LIMITS, getdist_samples, limits_of
from cosmoflash.inference.sampling.convergence import mixing
from cosmoflash.readers.arrays import read_array
from cosmoflash.readers.chains import ROOT

FORMAT = 1


@dataclass(frozen=True)
class Chains:
    """Draws of the sampled, derived and recovered parameters, each of shape ``(chains, draws)``.

    Attributes
    ----------
    bounds
        The prior's bounds on each sampled parameter.
    facts
        The rest of `summary`: the method, best fit, divergences, CPU time, notes and problems.
    """

    samples: dict[str, Floats]
    log_posterior: Floats
    bounds: dict[str, tuple[float, float]]
    facts: dict[str, Any]

    def __getitem__(self, name: str) -> Floats:
        """Return one parameter's draws."""
        return self.samples[name]

    @property
    def problems(self) -> list[str]:
        """Each reason not to trust these chains."""
        return list(self.facts.get("problems", []))

    @cached_property
    def statistics(self) -> dict[str, dict[str, float]]:
        """The mean, standard deviation, effective sample size and R-hat of each parameter that varies."""
        varying = {
            name: draws
            for name, draws in self.samples.items()
            if name in self.bounds or np.ptp(draws) > 1e-12 * np.abs(draws).max()
        }
        ess, r_hat = mixing(np.array(list(varying.values())))
        ess = np.minimum(ess, self.facts.get("importance_ess", np.inf))
        return {
            name: {
                "mean": float(draws.mean()),
                "std": float(draws.std(ddof=1)),
                "ess": float(ess[place]),
                "r_hat": float(r_hat[place]),
            }
            for place, (name, draws) in enumerate(varying.items())
        }

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The `bounds`, with those that derived priors set."""
        ranges = dict(self.bounds)
        for name in self.samples:
            prior = self.facts.get("priors", {}).get(f"derived {name}", {})
            if ends := prior.get("uniform") or prior.get("log_uniform"):
                low, high = np.nan_to_num(np.array(ends, float), nan=np.inf) * [-1 if ends[0] is None else 1, 1]
                known = ranges.get(name, (low, high))
                ranges[name] = float(max(low, known[0])), float(min(high, known[1]))
        return ranges

    @property
    def moved(self) -> bool:
        """Whether the chains have moved enough for GetDist to estimate densities."""
        return min(statistics["ess"] for statistics in self.statistics.values()) > 4

    def limits(self, *, blind: bool = False) -> dict[str, dict[str, float | None]]:
        """Return each parameter's median and GetDist's limits. At a prior's bound the missing side is None."""
        if not self.moved:
            return {name: dict.fromkeys(LIMITS) for name in self.statistics}
        return limits_of(self.to_getdist(blind=blind))

    def summary(self, *, blind: bool = False) -> dict[str, Any]:
        """Return what ``summary.json`` holds. A blind one has every mean at zero, and no best fit."""
        parameters = {
            name: self.statistics[name] | ({"mean": 0.0} if blind else {}) | limits
            for name, limits in self.limits(blind=blind).items()
        }
        facts = {name: value for name, value in self.facts.items() if not (blind and name == "best_fit")}
        return facts | {
            "format": FORMAT,
            "parameters": parameters,
            "chains": len(self.log_posterior),
            "draws": self.log_posterior.shape[1],
            "blind": blind,
        }

    def to_getdist(self, *, blind: bool = False) -> Any:
        """Return GetDist's ``MCSamples``; with ``blind``, shifted to zero mean."""
        columns = {name: self[name] - blind * self[name].mean() for name in self.statistics}
        ranges = {} if blind else self.ranges
        return getdist_samples(columns, ranges, self.bounds, loglikes=list(-self.log_posterior))

    def to_arviz(self) -> Any:
        """Return ArviZ's container, with ``lp`` among the sample statistics."""
        import arviz

        groups: dict[str, Any] = {"posterior": self.samples, "sample_stats": {"lp": self.log_posterior}}
        return arviz.from_dict(groups)

    def save(self, folder: PathLike, *, overwrite: bool = False, blind: bool = False) -> None:
        """Write the chain files and ``summary.json``. The chain files are never blinded.

        ``overwrite`` replaces an earlier fit in the folder, with its plots and checks, and never a file of the user's.
        """
        with fit_folder(folder) as results:
            require_room_for_chains(results, overwrite=overwrite)
            with results.replacing_result(last=SUMMARY) as scratch:
                self.write_files(scratch, blind=blind)

    def write_files(self, folder: Path, *, blind: bool) -> None:
        """Write `save`'s files into an empty folder."""
        texts = {
            f"{ROOT}.paramnames": "".join(
                f"{name}{'*' * (name not in self.bounds)}\t{label_of(name)}\n" for name in self.samples
            ),
            f"{ROOT}.ranges": "".join(
                f"{name}\t{low}\t{high}\n".replace("\t-inf", "\tN").replace("\tinf", "\tN")
                for name, (low, high) in self.ranges.items()
            ),
            SUMMARY: json.dumps(self.summary(blind=blind), indent=2) + "\n",
        }
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        for chain, log_posterior in enumerate(self.log_posterior):
            columns = [np.ones_like(log_posterior), -log_posterior, *(draws[chain] for draws in self.samples.values())]
            np.savetxt(folder / f"{ROOT}_{chain + 1}.txt", np.column_stack(columns), "%.12g")

    @classmethod
    def load(cls, folder: PathLike) -> Chains:
        """Read what `save` wrote."""
        folder = Path(folder)
        if not (folder / SUMMARY).is_file():
            raise InputError(f"{folder} holds no finished fit: it has no {SUMMARY}.")
        try:
            facts = json.loads((folder / SUMMARY).read_bytes())
            if facts["format"] != FORMAT:
                raise InputError(
                    f"{folder} has format {facts['format']!r:.12}, and this release reads {FORMAT}; upgrade cosmoflash."
                )
            names, ranges = (
                [line.split("\t") for line in (folder / f"{ROOT}.{kind}").read_text(encoding="utf-8").splitlines()]
                for kind in ("paramnames", "ranges")
            )
            _, minus_log, *columns = np.moveaxis(
                np.array([read_array(folder / f"{ROOT}_{chain + 1}.txt", "chain") for chain in range(facts["chains"])]),
                2,
                0,
            )
            if minus_log.shape[1] != facts["draws"]:
                raise ValueError("a chain file is cut short")
            bounds = {
                name: (float(low.replace("N", "-inf")), float(high.replace("N", "inf")))
                for name, low, high in ranges
                if any(line[0] == name for line in names)
            }
            return cls(
                dict(zip((line[0].rstrip("*") for line in names), columns, strict=True)), -minus_log, bounds, facts
            )
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"the fit in {folder} is damaged: {error}") from None
