import gzip
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import load

import cosmoflash as cf
from cosmoflash.inference import FullShape, read_analysis, uniform
from cosmoflash.readers.arrays import read_array, read_columns, read_covariance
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
        ("H0,ns\n67,0.96\n68,oops\n", "line 3"),
        ("H0,ns\n67,oops\n68,oops\n", "ns has no number"),
        ("H0,ns,w\n67,oops,oops\n68,0.96,-1\n69,0.96,-1\n", "line 2"),
        ("H0\n67,4\n68,2\n", "decimal comma"),
        ("H0;ns\n67;1,000\n", "thousands"),
        ("H0;ns\n67,5;1.000\n", "thousands"),
        ('H0,ns\n67,"1,000.5"\n', "thousands"),
        ("H0,ns\n6_7,0.96\n", "line 2"),
        ("66,0.97\nH0,ns\n67,0.96\n", "line 2"),
        ("# H0 ns\n# ns H0\n67 0.96\n", "2 comments"),
        ("name,H0,ns\nrun #1,67,0.96\nb,68,0.96\n", "line 2"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, message):
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(cf.InputError, match=message):
        read_parameters(path, load("cmb").signature)


@pytest.mark.parametrize(
    "text",
    [
        "H0,ns\n67,0.96,Planck best fit\n68,0.97\n",
        "H0 ns\n67 0.96 the best fit of them all\n68 0.97\n",
        "name,H0,ns,note\nplanck,67,0.96,\nrun#2,68,0.97,from the 2018 release\n",
        'name,H0,ns\n"run #1, old",67,0.96\n"b",68,0.97\n',
        "date\tH0\tns\n2027-01-02\t67\t0,96\n2027-01-03\t68\t0,97\n",
        ",H0,ns\n0,67,0.96\n1,68,0.97\n",
        "H0,ns\n# ns,H0\n# 66;0,95\n67,0.96 # or 0.95, 0.94\n#\f1,2\n68,0.97\n",
        "Two cosmologies\n# written today\n# H0 ns\n# by hand\n67 0.96\n68 0.97\n",
        "z = 0.5\nH0\tns\n67\t\t0.96\n68\t0.97\n",
    ],
)
@pytest.mark.quick
def test_notes_labels_and_comments_change_nothing(tmp_path, text):
    (path := tmp_path / "table.csv").write_text(text)
    found = read_parameters(path, load("cmb").signature)
    assert {name: column.tolist() for name, column in found.items()} == {"H0": [67, 68], "ns": [0.96, 0.97]}


WORDS = st.lists(st.sampled_from(["Planck", "best", "fit", "2018", "z", "=", "0.5", "n/a", "#"]), max_size=4).map(
    " ".join
)


@settings(max_examples=400)
@example(shape=(4, 1), separator=",", notes=["Planck"] * 3 + [""] * 2, comments=[""] * 5, header=False)
@example(shape=(2, 1), separator=",", notes=["fit 0.5 = 2018"] * 5, comments=[""] * 5, header=False)
@given(
    shape=st.tuples(st.integers(2, 5), st.integers(1, 4)),
    separator=st.sampled_from([",", ";", "\t", " "]),
    notes=st.lists(WORDS, min_size=5, max_size=5),
    comments=st.lists(st.text("12,.; ab#", max_size=8), min_size=5, max_size=5),
    header=st.booleans(),
)
def test_no_row_is_ever_dropped_and_no_comment_counts(tmp_path, shape, separator, notes, comments, header):
    values = np.random.default_rng(0).normal(size=shape)
    rows = [
        separator.join([*map(repr, row), *[note] * bool(note)])
        for row, note in zip(values.tolist(), notes, strict=False)
    ]
    lines = [separator.join("abcd"[: shape[1]])] * header + rows

    def read(text):
        (path := tmp_path / "table.txt").write_text(text)
        try:
            return read_array(path, before_cuts=True).reshape(shape[0], -1)[:, : shape[1]].tolist()
        except cf.InputError as error:
            assert "line" in str(error)

    plain = read("\n".join(lines))
    assert plain in (None, values.tolist())
    assert (
        read("".join(f"#{comment}\n{line}\n" for comment, line in zip([*comments, ""], lines, strict=False))) == plain
    )


def test_a_header_may_put_columns_in_another_order(tmp_path):
    (path := tmp_path / "data.csv").write_text("P_2(k),k [h/Mpc],p0\n3.5,1.5,2.5\n")
    assert read_columns(path, ("k", "P0", "P2")).tolist() == [[1.5], [2.5], [3.5]]
    path.write_text("# P2 k P0\n3.5 1.5 2.5\n")
    with pytest.raises(cf.InputError, match="take the # off"):
        read_columns(path, ("k", "P0", "P2"))


def test_a_binary_file_is_called_one(tmp_path):
    with (path := tmp_path / "table.txt").open("wb") as file:
        np.save(file, VALUES)
    for read in (read_array, read_yaml):
        with pytest.raises(cf.InputError, match="binary file"):
            read(path)
    path.write_text("1 2", encoding="utf-16")
    with pytest.raises(cf.InputError, match="not UTF-8"):
        read_array(path)


def test_files_over_the_limit_are_refused_before_they_are_read(tmp_path):
    np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.int8, (2**27 + 1,))
    with (tmp_path / "big.txt").open("wb") as file:
        file.truncate(2**30 + 1)
    tracemalloc.start()
    for source in (tmp_path / "big.npy", tmp_path / "big.txt", np.broadcast_to(1.0, (2**14, 2**14))):
        with pytest.raises(cf.InputError, match="limit of 1 GiB"):
            read_array(source)
    with pytest.raises(cf.InputError, match="limit of 1 GiB"):
        read_covariance(np.ones(20_000), 20_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7


def test_a_covariance_may_be_variances_and_may_have_nan_where_it_is_cut():
    keep = np.array([True, False, True])
    np.testing.assert_array_equal(read_covariance([4, np.nan, 9], 3, keep), np.diag([4, 9]))
    np.testing.assert_array_equal(read_covariance(np.diag([4, np.nan, 9]), 3, keep), np.diag([4, 9]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parameters: {H0: [60, 80]}", r"parameters\.H0: \[60, 80\] is no prior; .*uniform"),
        ("parameters: {H0: {uniform: [60]}}", r"parameters\.H0\.uniform: has too few values\.$"),
        ("parameters: {H0: {gauss: [60, 1]}}", r"parameters\.H0\.gauss: unknown key\.$"),
        ("parameters: {H0: true}", r"parameters\.H0: True is no prior"),
        ("sampler: {method: emcee}", r"sampler\.method: must be 'hmc-jumps', .* not 'emcee'\.$"),
        ("sampler: nuts", r"sampler: must be a mapping of keys to values, not 'nuts'\.$"),
    ],
)
@pytest.mark.quick
def test_a_slip_in_an_analysis_is_told_once_in_plain_words(tmp_path, text, message):
    (path := tmp_path / "a.yaml").write_text(f"likelihoods: [act-dr6]\n{text}")
    with pytest.raises(cf.InputError, match=rf"a\.yaml: {message}"):
        read_analysis(path)


@pytest.mark.quick
def test_a_slip_in_python_is_told_in_the_same_words():
    sample = {"name": "s", "data": "data.txt", "z": "high", "fiducial": 0.3, "range": (0, 1)}
    with pytest.raises(cf.InputError, match=r"^FullShape: samples\.0\.z: must be a number, not 'high'\.$"):
        FullShape(covariance="covariance.txt", samples=[sample])
    with pytest.raises(cf.InputError, match=r"^Prior: the bounds must increase"):
        uniform(2, 1)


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


@pytest.mark.quick
def test_numbers_are_those_of_yaml_1_2(tmp_path):
    (path := tmp_path / "a.yaml").write_bytes(b"Values: [2.1e-9, 1e-9, 1E3, 070, 08, 1:30, no]\r\n")
    assert read_yaml(path) == {"values": [2.1e-9, 1e-9, 1000, 70, 8, "1:30", "no"]}


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", "repeats"),
        ("a: " + "[" * 5000, "nested"),
        (BOMB, "more than"),
        ("a: &a [*a]", "more than"),
        ("a: !!python/name:print", "constructor"),
    ],
    ids=["repeated", "deep", "aliases", "recursive", "code"],
)
@pytest.mark.quick
def test_unsafe_yaml_is_refused(tmp_path, text, message):
    (path := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(cf.InputError, match=message):
        read_yaml(path)
