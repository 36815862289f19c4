"""The full shape of galaxy clustering: multipoles and compressed BAO results, under one covariance."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, Field, PositiveFloat, Tag, model_validator

from cosmoflash.core.errors import InputError
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Name, Priors, SampleData, Source
from cosmoflash.inference.likelihoods.distances.compressed import QUANTITIES, compressed_model, quantity_named
from cosmoflash.inference.likelihoods.galaxies.linear_model import Galaxies
from cosmoflash.inference.likelihoods.galaxies.multipoles import Fiducial, Sample
from cosmoflash.inference.priors import Prior
from cosmoflash.readers.arrays import describe, read_array
from cosmoflash.readers.documents import Section, lower_keys


class BAOSample(Section):
    """Compressed results at one redshift. ``data`` has each quantity's value, in the order of the covariance."""

    name: Name
    model: Literal["bao"]
    data: dict[str, Source] = Field(min_length=1)
    z: PositiveFloat
    fiducial: Fiducial = None

    def nuisances(self) -> tuple[Priors, set[str]]:
        """Return that it has none."""
        return {}, set()

    def data_and_model(self, supplier: Supplier) -> SampleData:
        """Read the values."""
        names, values = [], []
        for word, source in self.data.items():
            if not (name := quantity_named(word)):
                raise InputError(f"{word!r} of the sample {self.name} is none of {', '.join(QUANTITIES)}.")
            if (value := read_array(source, word)).size != 1:
                raise InputError(f"{describe(source, word)} of the sample {self.name} must be one number.")
            names.append(name)
            values.append(value.item())
        z = np.full(len(names), self.z)
        model = compressed_model(supplier, z, names, self.fiducial)
        keep = np.ones(len(names), bool)
        return SampleData(
            self.name, np.array(values), z, np.array(names), "z", keep, [], [], lambda cosmology: model(cosmology)[None]
        )


def _kind(sample: Any) -> str:
    model = lower_keys(sample).get("model") if isinstance(sample, dict) else getattr(sample, "model", None)
    return "compressed" if str(model).lower() == "bao" else "multipoles"


AnySample = Annotated[
    Annotated[Sample, Tag("multipoles")] | Annotated[BAOSample, Tag("compressed")], Discriminator(_kind)
]


def _with_shared(shared: dict[str, Any], sample: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Return a sample with the shared settings that it can take and does not state, and the names of those."""
    keys = (BAOSample if _kind(shared | sample) == "compressed" else Sample).model_fields
    merged, used = dict(sample), set()
    for key in shared.keys() & keys.keys():
        if key not in sample:
            merged[key] = shared[key]
        elif key in ("priors", "window") and isinstance(shared[key], dict) and isinstance(sample[key], dict):
            merged[key] = shared[key] | sample[key]
        else:
            continue
        used.add(key)
    return merged, used


class FullShape(Galaxies):
    """One or more samples. Those that name the same ``tracer`` share their bias.

    Settings under ``shared`` hold for every sample that does not state its own.
    """

    label = "full-shape"
    samples: tuple[AnySample, ...] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _share(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "shared" not in (settings := lower_keys(given)):
            return given
        shared, samples = settings.pop("shared"), settings.get("samples")
        if (
            not isinstance(shared, dict)
            or not isinstance(samples, list | tuple)
            or not all(isinstance(one, dict) for one in samples)
        ):
            raise ValueError("shared is a mapping of a sample's keys to values, and samples is a list of such mappings")
        merged = [_with_shared(lower_keys(shared), lower_keys(sample)) for sample in samples]
        if idle := lower_keys(shared).keys() - {key for _, used in merged for key in used}:
            raise ValueError(f"no sample takes the shared {', '.join(sorted(idle))}")
        return settings | {"samples": [sample for sample, _ in merged]}

    @property
    def title(self) -> str:
        """Its label, with the samples' names."""
        return f"{self.label} {'+'.join(sample.name for sample in self.samples)}"

    def nuisances(self) -> tuple[Priors, set[str]]:
        """Return every sample's priors."""
        if len({sample.name for sample in self.samples}) < len(self.samples):
            raise InputError("two samples have the same name; to share bias, give them the same `tracer`.")
        priors: dict[str, Prior | float] = {}
        for sample in self.samples:
            for name, prior in sample.nuisances()[0].items():
                if priors.setdefault(name, prior) != prior:
                    raise InputError(f"samples that share a tracer give {name} two different priors.")
        return priors, {name for sample in self.samples for name in sample.nuisances()[1]}

    def sample_data(self, supplier: Supplier) -> Sequence[SampleData]:
        """Return each sample's data and model."""
        return [sample.data_and_model(supplier) for sample in self.samples]
