import pytest

from llamaranth.benchmarks.pages import markdown_table, rewrite_table
from llamaranth.benchmarks.speculation import GreedyReply, passes, tokens_per_pass
from model_tools.errors import InputError


def test_a_reply_that_repeats_nothing_takes_a_pass_for_each_sample_after_the_first():
    reply = GreedyReply(prompt=[1, 2, 3], samples=[*range(10, 20)])
    assert passes(reply, columns=4, context=64) == [(position, 1) for position in range(3, 12)]
    assert tokens_per_pass([reply], columns=4, context=64) == 1


@pytest.mark.parametrize("columns", [2, 3, 4])
def test_a_reply_that_copies_its_prompt_fills_the_columns(columns):
    text = [*range(10, 35)]
    assert tokens_per_pass([GreedyReply(text * 2, text)], columns=columns, context=128) == columns


def test_a_table_replaces_the_one_with_its_head_and_nothing_else(tmp_path):
    page, other = tmp_path / "page.md", markdown_table(["Other", "Rate"], [["a", "1"]])
    old, new = (
        markdown_table(["Unit", "Rate"], rows) for rows in ([["a", "1"]] * 2, [[r"\1", "2"]])
    )
    page.write_text(f"{other}\n{old}\nAfter.\n")
    rewrite_table(page, new)
    assert page.read_text() == f"{other}\n{new}\nAfter.\n"
    with pytest.raises(InputError, match="no table with this head"):
        rewrite_table(page, markdown_table(["Missing", "Rate"], []))
