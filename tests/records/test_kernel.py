import keyword

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgrove import Kernel
from tests.judging import CPP_KERNEL, ROOT, changed, kernel

ORIGINAL = Kernel(source=CPP_KERNEL)


@given(
    st.from_regex(r"v_[a-z]{1,8}", fullmatch=True).filter(lambda name: not keyword.iskeyword(name)),
    st.text("abc */#", max_size=9),
)
def test_comments_and_local_names_make_no_new_kernel(name, comment):
    source = changed(
        CPP_KERNEL, "        out = torch", f"        '''Why.'''\n\n        # {comment}\n        {name} = torch"
    )
    source = changed(changed(source, "(x, out, x", f"(x, {name}, x"), "return out", f"return ({name})")
    assert Kernel(source=changed(source, "+ 1;", f"+ 1;  // {comment}")).digest == ORIGINAL.digest


@pytest.mark.parametrize(("old", "new"), [("+ 1;", "+ 2;"), ("(x, out, x", "(out, x, x"), ("empty_like", "zeros_like")])
def test_any_change_of_meaning_makes_a_new_kernel(old, new):
    other = Kernel(source=changed(CPP_KERNEL, old, new))
    assert other.digest != ORIGINAL.digest
    assert other.family != ORIGINAL.family


def test_a_variant_is_the_same_family_with_other_values():
    variant = ORIGINAL.variant({"UNROLL": 4})
    assert (variant.values, variant.tune, variant.family) == ({"UNROLL": 4}, {"UNROLL": [1, 2, 4]}, ORIGINAL.family)
    assert variant.digest != ORIGINAL.digest


@pytest.mark.parametrize(
    ("source", "status", "reason"),
    [
        ("class ModelNew(:", "compile_error", "syntax error on line 1"),
        ("x = 1", "invalid", "no `ModelNew`"),
        (kernel(top="A = 1\nTUNE = {'A': list(range(3))}"), "invalid", "literal dictionary"),
        (kernel(top="A = 1\nTUNE = {'A': []}"), "invalid", "must be a list"),
        (kernel(top="TUNE = {'A': [1]}"), "invalid", "a top-level `A = ...`"),
    ],
)
def test_faults_that_the_text_shows(source, status, reason):
    found = Kernel(source=source).fault
    assert found[0] == status
    assert reason in found[1]


def test_the_language_comes_from_the_code():
    gpu = [(ROOT / "tests/gpu/kernels" / name).read_text() for name in ("triton_add.py", "cuda_add.py")]
    sources = [*gpu, CPP_KERNEL, kernel(top='"""No __global__ here."""  # import triton')]
    assert [Kernel(source=source).language for source in sources] == ["triton", "cuda", "cpp", "torch"]


@given(st.sampled_from([1, 2, 4]), st.sampled_from(["", "é", "it's"]))
def test_a_variant_knows_what_parsing_it_would_say(unroll, hint):
    source = CPP_KERNEL.replace(
        "TUNE = {", """_ = "é"; HINT = OTHER = ''\nHINT = ''\nTUNE = {"HINT": ["é", "it's"], """
    )
    child = Kernel(source=source).variant({"UNROLL": unroll, "HINT": hint})
    parsed = Kernel(source=child.source)
    assert parsed.values == {"HINT": hint, "UNROLL": unroll}
    for name in ("digest", "family", "language", "values"):
        assert getattr(child, name) == getattr(parsed, name)


@pytest.mark.parametrize("value", ["1e999", r"'\ud800'"])
def test_a_value_that_cannot_be_stored_makes_the_kernel_invalid(value):
    assert Kernel(source=CPP_KERNEL.replace("[1, 2, 4]", f"[1, {value}]")).fault[0] == "invalid"
