import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_service.llm.parsing import Unusable, read_kernel, summary
from tests.judging import kernel
from tests.scripted import in_block

PARENT = kernel("y = x + 1\nz = x + 1\nreturn y * z")
CHILD = kernel("return x")


def edit(search, replacement):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{replacement}\n>>>>>>> REPLACE\n"


@pytest.mark.parametrize(
    "reply",
    [
        in_block(CHILD),
        f"```\n{CHILD}```",
        f"~~~py\n{CHILD}~~~",
        f"```python\n{CHILD}",
        CHILD,
        f"<think>{in_block(PARENT)}</think>{in_block(CHILD)}",
        in_block(PARENT, "Before:") + in_block(CHILD, "After:") + "```python\nprint('usage')\n```",
        "".join(f"  {line}\n" for line in in_block(CHILD).splitlines()),
    ],
    ids=range(8),
)
def test_a_whole_file_is_found(reply):
    assert read_kernel(reply, PARENT).source == CHILD


@pytest.mark.parametrize("wrap", ["{}", "An idea.\n```python\n{}```\n"])
def test_edits_apply_in_order(wrap):
    edits = edit("        y = x + 1  ", "        y = x + 2") + edit("y * z", "y - z")
    assert read_kernel(wrap.format(edits), PARENT).source == kernel("y = x + 2\nz = x + 1\nreturn y - z")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("  \n", "was empty"),
        ("I cannot help with that.", "holds neither"),
        (
            edit("y * z", "z") + edit("        y = x + 3", ""),
            "edit 2 does not apply.*the nearest is '        y = x \\+ 1'",
        ),
        (edit("x + 1", "x"), "occurs 2 times"),
        (edit("", "x"), "empty SEARCH"),
        (edit("y * z", "y * z"), "change nothing"),
        ("<<<<<<< SEARCH\ny * z\n=======\nz\n", "edit 1 lacks"),
    ],
)
def test_a_reply_without_a_kernel_says_why(reply, message):
    with pytest.raises(Unusable, match=message):
        read_kernel(reply, PARENT)


def test_a_cut_off_reply_counts_only_if_its_file_is_whole():
    assert read_kernel(in_block(CHILD) + "This works beca", PARENT, cut_off=True).source == CHILD
    for reply in (f"```python\n{CHILD}", edit("y * z", "z")):
        with pytest.raises(Unusable, match="cut off"):
            read_kernel(reply, PARENT, cut_off=True)


PIECES = [
    "```",
    "```python",
    "<<<<<<< SEARCH",
    "=======",
    ">>>>>>> REPLACE",
    "        return y * z",
    "class ModelNew: pass",
    "",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=12))
def test_no_reply_gives_a_silent_copy_of_the_parent_or_another_error(lines):
    with contextlib.suppress(Unusable):
        assert read_kernel("\n".join(lines), PARENT).source != PARENT


def test_the_summary_is_the_prose_before_the_code():
    assert summary(in_block(CHILD, "Fuse\nit.")) == "Fuse it."
