"""What to ask of the core's logit filter, and the token that follows from its answer.

That token is always the one that all the logits would give. These are pure functions of one
position's logits, and `docs/sampling.md` has the reasoning.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from llamaranth.generation.sampling import (
    Occurrences,
    SamplingRules,
    choose,
    min_p_gap,
    penalise,
    softmax_weights,
    top_p_count,
)
from model_tools.formats import NOISE, WIDE, Ints
from model_tools.reference.logit_filter import (
    BIN_SHIFT,
    BINS,
    COUNT_BITS,
    FilterSettings,
    LogitQuery,
    Selection,
    bin_start,
    bins_of,
)
from model_tools.reference.sampler import scores

# Each try at top-p: the most logits, and how far below the largest in multiples of the temperature.
_TOP_P_TRIES = ((320, 8), (4096, 11))
# The histogram is read this many temperatures deep, where a logit weighs 1/22,026 of the floor's.
_HISTOGRAM_DEPTH = 10
# A candidate takes two reads, and many are overtaken later. Past this share, all logits cost less.
_LARGEST_SHARE = 8


def queries(
    rules: SamplingRules,
    occurrences: Occurrences,
    *,
    vocab: int,
    can_repeat: bool,
    guesses: Collection[int] = (),
) -> list[LogitQuery]:
    """What to ask in turn until `choose_from` gives a token. After these, it takes all logits.

    Unless the step `can_repeat`, a query is made only if its answer is sure to suffice. It also
    serves the positions of any `guesses`, since a mark on an id with no penalty does no harm.
    """
    marks = frozenset((*rules.penalised_ids(occurrences), *(guesses if rules.has_penalty else ())))
    # A logit that is below the floor stays there if its penalty can only lower it.
    base = FilterSettings(use_marks=bool(marks), pass_marked=rules.raises_logits)
    most = min(vocab // _LARGEST_SHARE, (1 << COUNT_BITS) - 1)
    count = rules.top_k if rules.top_k <= most else 0

    if not rules.temperature:
        settings = replace(base, count=1)
    elif _needs_total_weight(rules):
        return [
            LogitQuery(
                settings=replace(
                    base,
                    count=max(min(limit, most), 1),
                    margin=_bins_in(temperatures * _wide(rules.temperature)),
                    pass_marked=True,
                ),
                marks=marks,
                histogram_bins=_bins_in(_HISTOGRAM_DEPTH * _wide(rules.temperature)),
            )
            for tried, (limit, temperatures) in enumerate(_TOP_P_TRIES)
            if can_repeat and (not tried or most > _TOP_P_TRIES[tried - 1][0])
        ]
    elif rules.min_p and rules.top_p == 1:
        margin = _bins_in(min_p_gap(rules.temperature, rules.min_p))
        settings = replace(base, count=count, margin=margin)
    elif count:
        settings = replace(base, count=count)
    elif rules.top_k:
        return []
    else:
        settings = replace(base, count=1, by_score=True)
    return [LogitQuery(settings=settings, marks=marks)]


def choose_from(
    selection: Selection,
    rules: SamplingRules,
    occurrences: Occurrences,
    *,
    position: int,
    vocab: int,
    core_sample: int,
    marks: Collection[int],
) -> int | None:
    """The token to follow `position`, or None if it depends on logits that did not pass.

    `selection` answers one of `queries`, which had these `marks`. `core_sample` is the core's own
    choice in that step.
    """
    if len(selection.ids) == vocab or not _needs_total_weight(rules):
        return choose(selection.ids, selection.logits, rules, occurrences, position=position)

    # Those that passed before the floor overtook them are in the histogram, and count as unread.
    marked = np.isin(selection.ids, list(marks))
    kept = marked | (bins_of(selection.logits) >= selection.floor)
    selection = replace(selection, ids=selection.ids[kept], logits=selection.logits[kept])
    ids = selection.ids
    logits = penalise(ids, selection.logits, rules, occurrences)
    sure, possible = _shortlist_bounds(selection, logits, rules, unread=vocab - len(ids))
    noise = scores(
        np.zeros_like(ids),
        temperature=rules.temperature,
        seed=rules.seed,
        position=position,
        ids=ids,
    )
    rivals = np.arange(len(ids)) if possible is None else np.sort(possible)
    winner = rivals[(logits + noise)[rivals].argmax()]
    if winner not in sure:
        return None
    if possible is None:
        # No unread id has a penalty, so none beats the core's sample as it was before penalties.
        [found] = np.nonzero(ids == core_sample)
        if not len(found):
            return None
        to_beat = selection.logits[found[0]] + noise[found[0]]
        if (logits[winner] + noise[winner], -ids[winner]) < (to_beat, -core_sample):
            return None
    return int(ids[winner])


def _needs_total_weight(rules: SamplingRules) -> bool:
    """Whether top-p is a share of the whole vocabulary's probability."""
    return bool(rules.temperature and rules.top_p < 1 and not rules.top_k)


def _shortlist_bounds(
    selection: Selection, logits: Ints, rules: SamplingRules, *, unread: int
) -> tuple[Ints, Ints | None]:
    """The indices of the penalised `logits` that surely are on the shortlist, and that may be.

    The second is None if the shortlist may reach below the floor.
    """
    ranked = np.argsort(-logits, kind="stable")
    largest = logits[ranked[0]]
    gaps = largest - logits[ranked]
    floor_gap = largest - bin_start(np.array(selection.floor))
    totals = np.cumsum(softmax_weights(gaps, rules.temperature))
    least, most = (
        top_p_count(totals, int(totals[-1]) + rest, rules.top_p)
        for rest in _unread_weight(selection, largest, rules.temperature, unread)
    )
    # Only at or above the floor is it known that no unread logit ranks earlier.
    known = int(np.searchsorted(gaps, floor_gap, side="right"))
    bounded = most <= known
    if rules.min_p:
        widest = min_p_gap(rules.temperature, rules.min_p)
        kept = int(np.searchsorted(gaps, widest, side="right"))
        least, most, bounded = min(least, kept), min(most, kept), bounded or widest <= floor_gap
    return ranked[: min(least, known)], ranked[:most] if bounded else None


def _unread_weight(
    selection: Selection, largest: Ints, temperature: int, unread: int
) -> tuple[int, int]:
    """The least and the most that the logits which did not pass can weigh together."""
    counts = selection.histogram
    bins = selection.floor - 1 - np.arange(len(counts))

    def weights(values: Ints) -> Ints:
        return softmax_weights(largest - values, temperature)

    least = counts @ np.where(bins > 0, weights(bin_start(bins)), 0)
    most = counts @ weights(bin_start(bins + 1) - 1)
    deeper = (unread - counts.sum()) * weights(bin_start(np.array(selection.floor - len(bins))) - 1)
    return int(least), int(most + deeper)


def _wide(temperature: int) -> int:
    return temperature << (WIDE.fraction - NOISE.fraction)


def _bins_in(distance: int) -> int:
    """The bins that cover a wide `distance`, up to the margin that sets no limit."""
    return min(-(-distance >> BIN_SHIFT), BINS - 1)
