from functools import cache

import numpy as np
import pytest
from support import PLANCK, load, needs_data

import cosmoflash as cf
from cosmoflash.inference import (
    ACTDR6,
    ACTLensing,
    JointLensing,
    PlanckLensing,
    PlanckLowEE,
    PlanckPR4Lensing,
    Posterior,
)
from cosmoflash.inference.likelihoods.cmb import reconstruction
from cosmoflash.readers.folder import data_file

ALL = ["act", "planck", "spt"]


@cache
def spectra(name):
    if name == "fiducial":
        return {name: np.pad(values, (0, 100)) for name, values in reconstruction.act_fiducial().items()}
    lensed, potential = (
        np.pad(np.loadtxt(data_file(f"planck_pr4_lensing/FFP10_wdipole_{kind}Cls.dat")).T, ((0, 0), (1, 0)))
        for kind in ("lensed", "lenspotential")
    )
    return dict(zip(("tt", "ee", "bb", "te"), lensed[1:], strict=True)) | {"pp": potential[5]}


def chi2(likelihood, name, **nuisances):
    return -2 * likelihood.at_spectra(spectra(name), **nuisances)


@pytest.mark.quick
def test_act_gives_candls_values_in_both_forms():
    assert chi2(ACTLensing(), "fiducial") == pytest.approx(2 * 7.028457, abs=0.01)
    assert chi2(ACTLensing(cmb_marginalised=False), "fiducial") == pytest.approx(2 * 7.06524, abs=1e-3)


@needs_data
def test_the_corrections_are_those_of_the_authors():
    assert chi2(ACTLensing(cmb_marginalised=False), "ffp10") == pytest.approx(2 * 6.88016, abs=1e-3)
    found = [chi2(JointLensing(experiments=names, cmb_marginalised=False), "ffp10") for names in (ALL[:2], ALL)]
    assert found == pytest.approx([19.8321, 36.5371], abs=1e-3)


@needs_data
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"experiments": ["act"]}, [14.0579, 13.7294, 14.1315]),
        ({}, [21.0716, 19.9655, 21.4618]),
        ({"experiments": ["spt"]}, [19.7191, 19.3961, 19.7191]),
        ({"experiments": ["SPT", "ACT"]}, [33.0239, 32.2621, 35.6623]),
        ({"experiments": ALL}, [38.1972, 36.6927, 38.6957]),
        ({"experiments": ALL, "extended": True}, [41.2986, 39.7839]),
    ],
)
def test_joint_lensing_gives_its_reference_values(settings, expected):
    cases = [(True, "fiducial"), (True, "ffp10"), (False, "fiducial")][: len(expected)]
    found = [chi2(JointLensing(**settings, cmb_marginalised=alone), name) for alone, name in cases]
    assert found == pytest.approx(expected, abs=1e-3)


@needs_data
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (PlanckPR4Lensing, [9.314049, 11.964817, 9.292623, 8.863447, 9.943773]),
        (PlanckLensing, [9.271102, 10.820522, 9.249551, 9.089752, 9.658782]),
    ],
)
def test_planck_gives_cobayas_values(kind, expected):
    beside = kind(cmb_marginalised=False)
    found = [chi2(beside, name, A_planck=gain) for name, gain in (("ffp10", 1), ("fiducial", 1), ("fiducial", 1.005))]
    assert [*found, chi2(kind(), "ffp10"), chi2(kind(), "fiducial")] == pytest.approx(expected, abs=1e-4)


@needs_data
@pytest.mark.parametrize("kind", [ACTLensing, PlanckLensing, PlanckPR4Lensing, JointLensing])
def test_lensing_takes_the_form_that_suits_the_other_data(kind):
    point = PLANCK | {"logA": 3.1}
    gains = dict.fromkeys((ACTDR6() + kind()).priors().keys() - {"tau"}, 1.0)
    beside = (ACTDR6() + kind())(point | gains) - ACTDR6()(point | {"A_act": 1.0, "P_act": 1.0})
    expected = kind(cmb_marginalised=False).at_spectra(load("cmb")(point, ell_factor=True), A_planck=1.0)
    assert beside == pytest.approx(expected, abs=1e-4) and abs(beside - kind()(point)) > 0.05
    assert not (kind() + PlanckLowEE()).forms[0].corrected
    assert Posterior(kind()).names == ["ombh2", "omch2", "H0", "logA", "ns", "tau"]


@needs_data
def test_lensing_is_not_counted_twice():
    for one, other in ((ACTLensing(), PlanckLensing()), (JointLensing(), PlanckPR4Lensing())):
        with pytest.raises(cf.InputError, match="use joint-lensing alone"):
            one + other
    with pytest.raises(cf.InputError, match="extended is for"):
        Posterior(ACTDR6() + JointLensing(extended=True))
    with pytest.raises(cf.InputError, match="use planck-pr4-lensing"):
        Posterior(JointLensing(experiments=["planck"]))
