"""The module's three entry points."""

import sys
from dataclasses import dataclass, field
from typing import Any

from cosmoflash.core.errors import NotModelledError, OutOfRangeError
from cosmoflash.cosmology import camb_settings
from cosmoflash.cosmology.box_watch import BoxWatch
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.suppliers import Emulated
from cosmoflash.cosmosis import reading
from cosmoflash.cosmosis.writing import Products
from cosmoflash.parameters import NEUTRINO_COUNT


@dataclass
class Config:
    """What `setup` hands to `execute`.

    Attributes
    ----------
    keys
        Where the block holds each parameter, once a block has been seen.
    previous
        The last point's block, which by now holds its likelihoods and priors.
    """

    supplier: Emulated
    products: Products
    watch: BoxWatch = field(default_factory=BoxWatch)
    keys: list[tuple[str, str, str, float]] | None = None
    previous: Any = None
    printed_errors: int = 0


def setup(options: Any) -> Config:
    """Read the options. One that asks for more than the emulators have stops the pipeline here."""
    chosen = reading.read_options(options)
    supplier = Emulated(Emulators(chosen.emulators), compile_after=1)
    products = Products(chosen, supplier)
    supplier.emulators.require_one_background()
    return Config(supplier, products)


def _score_previous(config: Config) -> None:
    if (block := config.previous) is not None and (priors := block.keys("priors")):
        config.watch.dimensions = len(priors)
        terms = [block[key] for key in (*priors, *block.keys("likelihoods"))]
        config.watch.score_last(lambda: sum(term for term in terms if isinstance(term, float)))


def execute(block: Any, config: Config) -> int:
    """Fill the block. A point outside the trained box gets the status 1, as one that CAMB fails on does."""
    options, emulators = config.products.options, config.supplier.emulators
    config.keys = config.keys or reading.input_keys(block, emulators, config.products.feedback)
    point = config.products.feedback | {
        name: factor * block[section, key] for name, section, key, factor in config.keys
    }
    if camb_settings.counts_no_neutrinos(point):
        del point[NEUTRINO_COUNT]
    reading.require_modelled(block, options, emulators, point)
    _score_previous(config)
    cosmology = Cosmology(point, emulators=config.supplier)
    try:
        config.products.write(block, cosmology)
    except NotModelledError:
        raise
    except OutOfRangeError as error:
        if config.printed_errors < options.printed_errors:
            config.printed_errors += 1
            print(f"cosmoflash rejected a point: {error}", file=sys.stderr)
        config.previous = None
        config.watch.visited(tuple(point.values()), error)
        return 1
    config.previous = block
    config.watch.visited(tuple(point.values()))
    return 0


def cleanup(config: Config) -> int:
    """Say how many points lay outside the trained box, and fail if the box cut the posterior."""
    if summary := config.watch.summary():
        print(f"cosmoflash: {summary}", file=sys.stderr)
        config.watch.require_uncut()
    return 0
