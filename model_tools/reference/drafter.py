"""Guesses the next tokens from those so far, as the core does when it speculates.

A guess affects speed alone, so two small tables will do. One holds what last followed each pair of
tokens, and the other what last followed each token. Entries that share a place evict each other.
"""

from collections.abc import Collection, Iterable, Sequence

INDEX_BITS = 10
PAIR_ROTATION = 3

# Credit is in hundredths of a pass. A pass with guesses cannot spread its heads over the columns,
# so it costs more the further on it is: a hundredth, and one more for each 2**COST_SHIFT positions.
COST_SHIFT = 6
MOST_CREDIT = 255
# What each pass may waste on guesses that fail, and what a kept guess saves. A run starts with
# no credit, so even the shortest reply wastes no more than its allowance.
ALLOWANCE, REWARD = 4, 100

_INDEX_MASK = (1 << INDEX_BITS) - 1


def _fold(token: int) -> int:
    return (token ^ (token >> INDEX_BITS)) & _INDEX_MASK


def _keys(before: int, last: int) -> list[tuple[int, int]]:
    """The index and the tag in the table of pairs, and then in that of single tokens."""
    tag = _fold(before)
    rotated = ((tag << PAIR_ROTATION) | (tag >> (INDEX_BITS - PAIR_ROTATION))) & _INDEX_MASK
    return [(_fold(last) ^ rotated, tag), (_fold(last), last >> INDEX_BITS)]


class DraftTables:
    """It begins as if it had seen two tokens of id 0, and then learns `tokens`."""

    def __init__(self, tokens: Iterable[int] = ()) -> None:
        # By index, the tag and the token that followed.
        self._tables: list[dict[int, tuple[int, int]]] = [{}, {}]
        self._latest = (0, 0)
        for token in tokens:
            self.learn(token)

    def learn(self, token: int) -> None:
        for table, (index, tag) in zip(self._tables, _keys(*self._latest), strict=True):
            table[index] = (tag, token)
        self._latest = (self._latest[1], token)

    def guess(self, most: int) -> list[int]:
        """Up to `most` tokens to follow. Each is looked up as if those before it were right."""
        tokens = list(self._latest)
        while len(tokens) - 2 < most and (token := self._look_up(*tokens[-2:])) is not None:
            tokens.append(token)
        return tokens[2:]

    def _look_up(self, before: int, last: int) -> int | None:
        for table, (index, tag) in zip(self._tables, _keys(before, last), strict=True):
            if index in table and table[index][0] == tag:
                return table[index][1]
        return None


class GuessTracker:
    """Follows one run of a core with so many `columns`, from the end of its `prompt`.

    `waiting` are the latest pass's guesses that have been neither kept nor rejected yet.
    """

    def __init__(self, prompt: Sequence[int], *, columns: int, context: int) -> None:
        self.waiting: list[int] = []
        self._drafter, self._position, self._credit = DraftTables(prompt), len(prompt), 0
        self._columns, self._context = columns, context

    def feed(self, token: int, *, saturates: bool = False) -> bool:
        """Take the run's next sample. True if it was guessed, and so needs no pass of its own.

        A guess whose arithmetic `saturates` is rejected, so that only a pass counts saturations.
        """
        self._drafter.learn(token)
        position, self._position = self._position, self._position + 1
        if self.waiting[:1] == [token] and not saturates:
            del self.waiting[0]
            self._earn(REWARD)
            return True

        self._earn(ALLOWANCE)
        cost = 1 + (position >> COST_SHIFT)
        room = min(self._columns, self._context - position) - 1
        self.waiting = self._drafter.guess(room if self._credit >= cost else 0)
        if self.waiting:
            self._credit -= cost
        return False

    def _earn(self, credit: int) -> None:
        self._credit = min(self._credit + credit, MOST_CREDIT)


def count_passes(
    prompt: Sequence[int],
    samples: Sequence[int],
    *,
    columns: int,
    context: int,
    saturating: Collection[int] = (),
) -> int:
    """The passes that give `samples` after `prompt`, counting the prompt's last one.

    `saturating` are the positions at which a value is clipped.
    """
    tracker = GuessTracker(prompt, columns=columns, context=context)
    return len(samples) - sum(
        tracker.feed(token, saturates=position in saturating)
        for position, token in enumerate(samples[:-1], len(prompt))
    )
