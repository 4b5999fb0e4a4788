"""What the drafter guesses, and when it holds back."""

import pytest

from model_tools.reference.drafter import COST_SHIFT, DraftTables, GuessTracker, count_passes


def test_it_repeats_what_followed_before():
    assert DraftTables([5, 6, 7, 8, 9, 5]).guess(3) == [6, 7, 8]
    assert DraftTables([5, 6, 7]).guess(3) == []


def test_a_pair_outranks_a_single_token_and_the_latest_wins():
    assert DraftTables([1, 3, 4, 2, 3, 5, 1, 3]).guess(1) == [4]
    assert DraftTables([1, 3, 4, 2, 3, 5, 9, 3]).guess(1) == [5]


def test_ids_that_share_a_place_are_told_apart():
    assert DraftTables([3, 4, 1024 + 2]).guess(1) == []
    assert DraftTables([3, 4, 1024 + 2, 5, 3]).guess(1) == []


@pytest.mark.parametrize(("columns", "passes"), [(2, 7), (3, 5), (4, 4)])
def test_a_repeated_text_fills_every_column(columns, passes):
    text = list(range(10, 23))
    assert count_passes(text, text, columns=columns, context=99) == passes
    assert count_passes(text, text, columns=columns, context=99, saturating=range(99)) == len(text)


def test_it_never_guesses_past_the_context():
    tracker = GuessTracker([1, 2, 3, 4], columns=4, context=6)
    tracker.feed(1)
    assert tracker.waiting == [2]


@pytest.mark.parametrize("position", [300, 1000, 4000])
def test_guesses_that_fail_cost_under_a_twentieth(position):
    tracker, wasted = GuessTracker([*range(300)] * (position // 300), columns=4, context=8192), 0
    for passes, token in enumerate(range(220, 0, -2), 1):
        assert not tracker.feed(token)
        wasted += bool(tracker.waiting) * (1 + (position >> COST_SHIFT))
        assert wasted < 5 * passes
    assert wasted
