"""The maths of the penalties, top-k, top-p and min-p, as pure functions of some logits.

Logits are in `WIDE` units and temperatures in `NOISE` units. Whatever decides a token is integer
arithmetic, so every host agrees.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from model_tools.formats import NOISE, WIDE, Ints
from model_tools.reference import tables
from model_tools.reference.arithmetic import shift_right
from model_tools.reference.sampler import scores

_LOG2_E, _LOG2_E_FRACTION = 1_512_775, 20
# Below a weight's 17 bits. The weights of 2**22 tokens still add up within 63.
_GUARD_BITS = 24


@dataclass(frozen=True, kw_only=True)
class SamplingRules:
    """How to choose a token. The fields are in the order in which they apply."""

    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    temperature: int = 0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int = 0

    @property
    def raises_logits(self) -> bool:
        """Whether a penalty may make a logit larger."""
        return self.repetition_penalty < 1 or min(self.presence_penalty, self.frequency_penalty) < 0

    @property
    def has_penalty(self) -> bool:
        return bool(self.repetition_penalty != 1 or self.presence_penalty or self.frequency_penalty)

    def penalised_ids(self, occurrences: "Occurrences") -> Collection[int]:
        """The ids whose logits a penalty may change."""
        if self.repetition_penalty != 1:
            return occurrences.seen
        return occurrences.generated.keys() if self.has_penalty else ()


class Occurrences:
    """The ids that the penalties apply to.

    `seen` has those of the prompt and the reply, and `generated` counts those of the reply alone.
    """

    def __init__(self, prompt: Iterable[int]) -> None:
        self.seen = set(prompt)
        self.generated: Counter[int] = Counter()

    def add_generated(self, token: int) -> None:
        self.seen.add(token)
        self.generated[token] += 1


def choose(
    ids: Ints, logits: Ints, rules: SamplingRules, occurrences: Occurrences, *, position: int
) -> int:
    """The token to follow `position`, among the ascending `ids`, which have these `logits`.

    They need not be the whole vocabulary. Any part of it gives the same token, if it includes the
    `top_k` that are likeliest after the penalties.
    """
    logits = penalise(ids, logits, rules, occurrences)
    if not rules.temperature:
        return int(ids[logits.argmax()])
    kept = shortlist(
        logits,
        temperature=rules.temperature,
        top_k=rules.top_k,
        top_p=rules.top_p,
        min_p=rules.min_p,
    )
    kept = np.sort(kept)  # As in the core, ties go to the lower id.
    noisy = scores(
        logits[kept],
        temperature=rules.temperature,
        seed=rules.seed,
        position=position,
        ids=ids[kept],
    )
    return int(ids[kept[noisy.argmax()]])


def penalise(ids: Ints, logits: Ints, rules: SamplingRules, occurrences: Occurrences) -> Ints:
    """The `logits` of `ids` after the three penalties, rounded down and saturated.

    As in `transformers`, the repetition penalty divides a seen id's logit, or multiplies it if it
    is negative. As in OpenAI's API, a generated id then loses the presence penalty once, and the
    frequency penalty for each time that it was generated.
    """
    repetition = Fraction(str(rules.repetition_penalty))
    presence = int(WIDE.from_real(rules.presence_penalty))
    frequency = int(WIDE.from_real(rules.frequency_penalty))
    penalised = logits.copy()
    for index in np.flatnonzero(np.isin(ids, list(rules.penalised_ids(occurrences)))):
        logit, count = int(logits[index]), occurrences.generated[int(ids[index])]
        if logit < 0:
            logit = (logit * repetition.numerator) // repetition.denominator
        else:
            logit = (logit * repetition.denominator) // repetition.numerator
        if count:
            logit -= presence + count * frequency
        penalised[index] = min(max(logit, WIDE.low), WIDE.high)
    return penalised


def shortlist(
    logits: Ints, *, temperature: int, top_k: int, top_p: float, min_p: float = 0.0
) -> Ints:
    """The indices of the `logits` that may be sampled, likeliest first, with ties to the lower.

    They are the first `top_k`, or all if that is 0; then the fewest that have `top_p` of their
    probability at `temperature`; then those with at least `min_p` times the probability of the
    likeliest.
    """
    ranked = np.argsort(-logits, kind="stable")
    if top_k:
        ranked = ranked[:top_k]
    gaps = logits[ranked[0]] - logits[ranked]
    count = len(ranked)
    if top_p < 1:
        totals = np.cumsum(softmax_weights(gaps, temperature))
        count = top_p_count(totals, int(totals[-1]), top_p)
    if min_p > 0:
        count = min(count, int(np.searchsorted(gaps, min_p_gap(temperature, min_p), side="right")))
    return ranked[:count]


def softmax_weights(gaps: Ints, temperature: int) -> Ints:
    """The weights of logits that are `gaps` below the largest. A wider gap never weighs more."""
    # -gap / temperature, as a power of two with the table's bits of fraction.
    excess_bits = WIDE.fraction + _LOG2_E_FRACTION - NOISE.fraction - tables.INDEX_BITS
    powers = (-gaps * _LOG2_E) // (temperature << excess_bits)
    whole, fraction = np.divmod(powers, 1 << tables.INDEX_BITS)
    return shift_right(tables.EXP2[fraction] << _GUARD_BITS, -whole)


def top_p_count(totals: Ints, whole: int, top_p: float) -> int:
    """How many weights, of which these are the running `totals`, reach `top_p` of `whole`."""
    needed = math.ceil(whole * Fraction(str(top_p)))
    return int(np.searchsorted(totals, needed)) + 1


def min_p_gap(temperature: int, min_p: float) -> int:
    """The widest gap for which exp(-gap / temperature) >= min_p."""
    # A decimal logarithm is correctly rounded on every host, which `math.log` need not be.
    logarithm = Fraction(Context(prec=30).ln(Decimal(str(min_p))))
    return math.floor(-logarithm * (temperature << (WIDE.fraction - NOISE.fraction)))


def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    """The natural logarithm of each id's probability, from real `logits`."""
    shifted = logits.astype(np.float64) - float(logits.max())
    return shifted - np.log(np.exp(shifted).sum())
