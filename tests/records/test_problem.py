import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgrove import InputError, Problem, constants
from kernelgrove.problem import parse_sizes
from tests.judging import EXAMPLES, problem_text

TEXT = problem_text(top="# größe\nrows = 32  # é\ncolumns = 2 * rows")


def values_of(source):
    namespace = {}
    exec(source, namespace)
    return {name: value for name, value in namespace.items() if name != "__builtins__"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a = 1\nb = 2 * a", {"a": 7, "b": 14}),
        ("b, a = 1, 2", {"a": 7, "b": 1}),
        ("a = b = 3\nc = a + b", {"a": 7, "b": 3, "c": 10}),
        ("pair = (1, 2)\na, b = pair", {"pair": (1, 2), "a": 7, "b": 2}),
        ("b = 'é'; a = (1 +\n  2)  # ü", {"a": 7, "b": "é"}),
        ("a = 1\na = a * 2\nb = a", {"a": 7, "b": 7}),
    ],
)
def test_setting_a_constant_changes_it_and_what_derives_from_it(source, expected):
    assert values_of(constants.replace(source, {"a": 7})) == expected


@given(st.recursive(st.integers() | st.text() | st.booleans(), lambda inner: st.tuples(inner, inner), max_leaves=4))
def test_any_value_stays_a_value(value):
    assert values_of(constants.replace("a = 1  # size\nb = 2\n", {"a": value})) == {"a": value, "b": 2}


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
    ],
    ids=["bom", "crlf", "cr", "utf-16", "cp1252"],
)
def test_a_file_as_editors_save_it_is_the_same_problem(tmp_path, data):
    (tmp_path / "my prôblem.py").write_bytes(data)
    assert Problem.load(tmp_path / "my prôblem.py").source == TEXT


@pytest.mark.parametrize(
    ("text", "sizes", "message"),
    [
        ("def f(:\n", {}, "syntax error on line 1"),
        ("", {}, "no `Model`"),
        (TEXT.replace("get_inputs", "inputs"), {}, "no `get_inputs`"),
        (TEXT, {"row": 1}, "cannot set 'row'; the top-level constants are: rows, columns"),
        (TEXT, {"rows": "many"}, "it is a number, now 32"),
        ("\0\1", {}, "not a text file"),
        ("#" * (1 << 21), {}, "over the limit of 1 MiB"),
    ],
    ids=range(7),
)
def test_a_bad_problem_is_refused_by_cause(tmp_path, text, sizes, message):
    (tmp_path / "p.py").write_text(text)
    with pytest.raises(InputError, match=message):
        Problem.load(tmp_path / "p.py", sizes)


def test_sizes_are_literals_or_strings():
    assert parse_sizes(["a=512", " b = (2, 3)", "c=mean", "d=0.5"]) == {"a": 512, "b": (2, 3), "c": "mean", "d": 0.5}
    with pytest.raises(InputError, match="NAME=VALUE"):
        parse_sizes(["tokens"])


def test_included_files_keep_their_names_and_change_the_digest(tmp_path):
    (tmp_path / "layers" / "__pycache__").mkdir(parents=True)
    for name in ("layers/norm.py", "layers/.env", "layers/__pycache__/norm.pyc", "weights.pt"):
        (tmp_path / name).write_bytes(b"\xff")
    path = EXAMPLES / "add_rmsnorm.py"
    loaded = Problem.load(path, includes=[tmp_path / "layers", tmp_path / "weights.pt"])
    assert loaded.includes == {"layers/norm.py": b"\xff", "weights.pt": b"\xff"}
    assert len({loaded.digest, Problem.load(path).digest, Problem.load(path, {"tokens": 8}).digest}) == 3
