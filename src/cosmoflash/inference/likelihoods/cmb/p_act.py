"""P-ACT: ACT DR6 with the multipoles of Planck that it lacks (Louis et al. 2025, arXiv:2503.14452)."""

from functools import cached_property

import numpy as np

from cosmoflash.core.portable import Floats
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import DataVector, Joint, Likelihood, LikelihoodTerm, Priors, summed
from cosmoflash.inference.likelihoods.cmb.act import ACTDR6
from cosmoflash.inference.likelihoods.cmb.planck import WHOLE_SKY, PlanckLite, PlanckLowTT, PlanckSroll2


def _as_one(terms: list[LikelihoodTerm]) -> LikelihoodTerm:
    """Return the sum of some terms, with their data vectors end to end."""
    vectors = [term.data for term in terms if term.data]
    ends = np.cumsum([len(vector.values) for vector in vectors])[:-1]

    def other(values: Floats) -> LikelihoodTerm:
        return _as_one([vector.other(part) for vector, part in zip(vectors, np.split(values, ends), strict=True)])

    data = DataVector(
        np.concatenate([vector.values for vector in vectors]),
        np.concatenate([vector.sigma for vector in vectors]),
        lambda cosmology: np.concatenate([vector.model(cosmology) for vector in vectors]),
        other,
    )
    return summed(terms)._replace(data=data)


class PACT(Likelihood):
    """ACT DR6 lite; Plik lite to ℓ = 999 in TT and 594 in TE and EE; and low-ℓ TT and sroll2. All share ``A_act``."""

    label, skies, measures_tau = "p-act", WHOLE_SKY, True

    @cached_property
    def _joint(self) -> Joint:
        planck = PlanckLite(lmax={"tt": 1000, "te": 595, "ee": 595}), PlanckLowTT(), PlanckSroll2()
        return Joint(members=(ACTDR6(), *(part.changed(calibrated_by="a_act") for part in planck)))

    def priors(self) -> Priors:
        """Return ACT's priors on the calibration and on its polarisation efficiency."""
        return self._joint.priors()

    def coverage(self) -> dict[str, tuple[float, float]]:
        """Return the range of each spectrum over all the parts."""
        return {
            name: (30 if name == "te" else 2, high) for name, (_, high) in self._joint.members[0].coverage().items()
        }

    def measures_primary_spectra(self) -> bool:
        """Return that it does."""
        return True

    def data_sets(self) -> list[str]:
        """Return Planck's sets. ACT's data ship with the package."""
        return [name for part in self._joint.members for name in part.data_sets()]

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Return the sum of the parts, which ACT takes to be independent."""
        return _as_one([part.bind(supplier) for part in self._joint.members])
