import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import load

import cosmoflash as cf
from cosmoflash.readers.arrays import read_array, read_covariance
from cosmoflash.readers.documents import read_yaml
from cosmoflash.readers.parameter_table import read_parameters

VALUES = np.array([[67.4, 0.0224, 2.1e-9], [70, 0.0221, 2e-9]])


@given(
    separator=st.sampled_from([",", ", ", ";", "\t", " ", "   ", "|"]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "My cosmologies, January 2027", "# made by hand", "2018 best fits"]),
    case=st.sampled_from([str, str.upper, str.lower]),
    gaps=st.booleans(),
    commented=st.booleans(),
    marked=st.booleans(),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, separator, end, title, case, gaps, commented, marked):
    rows = [separator.join(map(repr, row)) for row in VALUES.tolist()]
    rows = [row.replace(".", ",") for row in rows] if separator == ";" and gaps else rows
    lines = [
        title,
        "# " * commented + case(separator.join(("H0", "ombh2", "As"))),
        rows[0],
        *["", separator * 2] * gaps,
        rows[1],
    ]
    (path := tmp_path / "table.csv").write_bytes(("\ufeff" * marked + end.join(lines)).encode())
    found = read_parameters(path, load("cmb").signature)
    assert list(found) == ["H0", "ombh2", "As"]
    np.testing.assert_array_equal(np.array(list(found.values())).T, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("H0,ns\n67,0.96\n68\n", "line 3"),
        ("H0,ns\n67,oops\n68,0.96\n", "line 2"),
        ("H0,ns\n67,0.96\n68,\n", "line 3"),
        ("H0,ns\nn/a,0.96\n68,0.96\n", "line 2"),
        ("H0,ns\n67,0.96\n#DIV/0!,0.96\n", "line 3"),
        ("H0 ns\n67,4 0,96\n", "decimals"),
        ("67,0.96\n", "header"),
        ("H0,h0\n67,68\n", "twice"),
        ("H0,ns\n", "no rows"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, message):
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(cf.InputError, match=message):
        read_parameters(path, load("cmb").signature)


def test_omega_is_never_guessed(tmp_path):
    (path := tmp_path / "table.csv").write_text("Omega_b\n0.022\n")
    with pytest.raises(cf.InputError, match="physical density"):
        load("cmb")(read_parameters(path, load("cmb").signature))


def test_arrays_come_from_text_gzip_npy_and_npz(tmp_path):
    np.savetxt(tmp_path / "a.txt", VALUES, header="a comment")
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress((tmp_path / "a.txt").read_bytes()))
    np.save(tmp_path / "a.npy", VALUES)
    np.savez(tmp_path / "a.npz", other=0, own=VALUES)
    for name in ("a.txt", "a.txt.gz", "a.npy", "a.npz:own"):
        np.testing.assert_array_equal(read_array(tmp_path / name), VALUES)
    with pytest.raises(cf.InputError, match="other, own"):
        read_array(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.eye(3), "shape"),
        ([[1, 0.5], [0, 1]], "symmetric"),
        ([[1, 2], [2, 1]], "positive definite"),
        ([[1, 0], [0, np.nan]], "NaN"),
    ],
)
def test_a_bad_covariance_is_named_with_its_cause(tmp_path, matrix, cause):
    np.savetxt(tmp_path / "own.txt", matrix)
    with pytest.raises(cf.InputError, match=rf"own\.txt.*{cause}"):
        read_covariance(tmp_path / "own.txt", 2)


def test_yaml_numbers_need_no_point(tmp_path):
    (path := tmp_path / "a.yaml").write_bytes(b"Values: [2.1e-9, 1e-9, 1E3]\r\n")
    assert read_yaml(path) == {"values": [2.1e-9, 1e-9, 1000]}


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", "repeats"),
        ("a: " + "[" * 5000, "nested"),
        (BOMB, "more than"),
        ("a: !!python/name:print", "constructor"),
    ],
    ids=["repeated", "deep", "aliases", "code"],
)
def test_unsafe_yaml_is_refused(tmp_path, text, message):
    (path := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(cf.InputError, match=message):
        read_yaml(path)
