"""Every Python, shell and YAML block in the docs runs, in order, in one folder for each page."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import PLANCK, ROOT

import cosmoflash as cf

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if re.search(r"```(python|bash)", page.read_text())
]


def run(arguments, folder):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MPLBACKEND": "agg",
    }
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    text = page.read_text()
    if "COSMOFLASH_DATA" in text and page.name != "README.md" and not os.environ.get("COSMOFLASH_DATA"):
        pytest.skip("COSMOFLASH_DATA is not set")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = ["import pathlib, subprocess"]
    for language, title, code in blocks_of(text):
        if title:
            script.append(f"pathlib.Path({title!r}).write_text({code!r})")
        elif language in ("python", "bash"):
            script.append(code if language == "python" else f"subprocess.run(['bash', '-ec', {code!r}], check=True)")
    (tmp_path / "page.py").write_text("\n".join(script))
    run([sys.executable, "page.py"], tmp_path)


def blocks_of(text):
    return re.findall(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', text, re.DOTALL | re.MULTILINE)


def test_the_notebook_runs(tmp_path):
    cells = json.loads((ROOT / "examples/tour.ipynb").read_text())["cells"]
    run(
        [sys.executable, "-c", "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")],
        tmp_path,
    )


def test_the_pyccl_example_matches_ccl_on_camb():
    names = {"cf": cf, "np": np, "planck": PLANCK}
    exec(next(code for *_, code in blocks_of((ROOT / "docs/plug-ins.md").read_text()) if "import pyccl" in code), names)
    pyccl, z, h, ell = names["pyccl"], names["z"], 0.6736, np.geomspace(20, 2000, 8)
    settings = {"halofit_version": "mead2020", "kmax": 20}
    truth = pyccl.Cosmology(
        Omega_c=0.12 / h**2, Omega_b=0.02237 / h**2, h=h, n_s=0.9649, A_s=1e-10 * np.exp(3.044), m_nu=0.06,
        mass_split="single", matter_power_spectrum="camb", extra_parameters={"camb": settings},
    )  # fmt: skip

    def spectra(cosmology):
        shear = pyccl.WeakLensingTracer(cosmology, dndz=(z, z**2 * np.exp(-((z / 0.5) ** 1.5))))
        lensing = pyccl.CMBLensingTracer(cosmology, z_source=1090)
        return [
            pyccl.angular_cl(cosmology, *pair, ell) for pair in ((shear, shear), (shear, lensing), (lensing, lensing))
        ]

    errors = np.abs(np.array(spectra(names["cosmology"])) / spectra(truth) - 1).max(axis=1)
    print("shear, cross and CMB lensing", errors)
    assert (errors < [2e-3, 2e-3, 1e-2]).all()
