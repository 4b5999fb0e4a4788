"""The core's registers, defined once for the RTL, the drivers and the docs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from amaranth.lib.enum import IntEnum

from boards.core import CoreConfig
from model_tools.formats import EXPONENT_BITS, MANTISSA_BITS, WIDE, Ints
from model_tools.reference.logit_filter import BIN_BITS, COUNT_BITS
from model_tools.stream.record import Record

# "LL", then the version of this map.
CORE_ID = 0x4C4C_0001
ADDRESS_BITS = 8
CYCLE_BITS = 48
# Of the token queue, and the least that a result queue has.
QUEUE_DEPTH = 16
# One block RAM. Its upper half takes the rows that are in flight when the array is paused.
LOGIT_DEPTH = 512
# Every cycle of a run is one of these.
_ACTIVITIES = {
    "payload": "moved mantissas or cached elements",
    "overhead": "moved anything else",
    "memory": "waited for the memory",
    "arithmetic": "waited for the arithmetic",
}
ACTIVITIES = tuple(_ACTIVITIES)
_CODE_BITS = 4


class Fault(IntEnum, shape=_CODE_BITS):
    """Why the core stopped early: `status.fault`."""

    NONE = 0
    READ = 1
    WRITE = 2
    NOT_A_STREAM = 3
    OTHER_CORE = 4
    DAMAGED_PROGRAM = 5
    TOKEN = 6
    TIMEOUT = 7
    PLACEMENT = 8


FAULT_MESSAGES = {
    Fault.READ: "the memory answered a read with an error",
    Fault.WRITE: "the memory answered a write with an error",
    Fault.NOT_A_STREAM: "there is no weight stream at the stream's base address",
    Fault.OTHER_CORE: "the weight stream was built for another core; export it for this one",
    Fault.DAMAGED_PROGRAM: "the weight stream's header or program fails its checksum",
    Fault.TOKEN: "a token id is outside the model's vocabulary",
    Fault.TIMEOUT: "the memory stopped answering",
    Fault.PLACEMENT: "the stream or the cache does not start on a page, lies beyond the core's "
    "address bits, or overlaps the other; move them, and load the stream again",
}


class Ending(IntEnum, shape=_CODE_BITS):
    """Why the last run ended without a fault: `status.ending`."""

    NONE = 0
    LENGTH = 1
    STOP = 2
    CONTEXT = 3
    HALTED = 4


@dataclass(frozen=True)
class Register:
    """One 32-bit register. Fields are packed from bit 0 up."""

    name: str
    offset: int
    access: Literal["r", "w", "rw"]
    fields: Record
    doc: str
    reset: int = 0


_WORD = Record(value=32)
_STOP = Record(token=31, enable=1)
LOGIT = Record(mantissa=MANTISSA_BITS, exponent=EXPONENT_BITS, clipped=1, valid=1)
FILTER = Record(count=COUNT_BITS, margin=BIN_BITS, by_score=1, use_marks=1, pass_marked=1)
MARKS = Record(bits=16, word=16)

_REGISTERS = (
    Register("id", 0x00, "r", _WORD, f"0x{CORE_ID:08X}: the version of this register map."),
    Register("signature", 0x04, "r", _WORD, "Must equal the signature in the stream's header."),
    Register(
        "control",
        0x08,
        "w",
        Record(start=1, halt=1),
        "`start` begins a run and clears the results, counters and fault. "
        "`halt` abandons the run and empties the token queue.",
    ),
    Register(
        "status",
        0x0C,
        "r",
        Record(busy=1, result=1, _2=2, fault=_CODE_BITS, ending=_CODE_BITS, _12=4, token_room=5),
        "`result`: a step's result waits. `token_room`: free places in the token queue.",
    ),
    Register(
        "options",
        0x10,
        "rw",
        Record(use_ram=1, all_logits=1, interrupt=1, read_logits=1, filter_logits=1),
        "`use_ram`: read weights from memory, not the on-chip copy. `all_logits`: run the "
        "classifier on every prompt token. `interrupt`: raise the interrupt while a result "
        "waits, and from the end of a run until `status` is read. `read_logits`: queue the "
        "logits of each step's last token for `logit`. `filter_logits`: give those of the run's "
        "first such step to the logit filter instead, if the core has one.",
        reset=1,
    ),
    Register("stream_low", 0x14, "rw", _WORD, "The stream's address, a multiple of 4,096."),
    Register("stream_high", 0x18, "rw", _WORD, "Its upper half."),
    Register("cache_low", 0x1C, "rw", _WORD, "The KV cache's address, a multiple of 4,096."),
    Register("cache_high", 0x20, "rw", _WORD, "Its upper half."),
    Register("position", 0x24, "rw", _WORD, "The position of the next token. Counts up."),
    Register("budget", 0x28, "rw", _WORD, "Tokens to generate at most. Counts down."),
    Register("temperature", 0x2C, "rw", Record(value=17), "In 4,096ths; 0 is greedy."),
    Register("seed", 0x30, "rw", _WORD, "Seeds the sampler's noise."),
    *(
        Register(f"stop{n}", 0x34 + 4 * n, "rw", _STOP, "Sampling this token ends the run.")
        for n in range(4)
    ),
    Register(
        "token_in",
        0x44,
        "w",
        Record(token=31, last=1),
        "Queues a prompt token, before or during a run. Generation follows the `last` one.",
    ),
    Register(
        "token_out",
        0x48,
        "r",
        Record(token=24, fed=6, sampled=1, valid=1),
        "Reading takes the oldest result: a step that fed `fed` tokens and, if `sampled`, "
        "chose `token`. The core pauses while the result queue is full.",
    ),
    Register("step_end_low", 0x4C, "r", _WORD, "`cycles` at the end of the step last taken."),
    Register("step_end_high", 0x50, "r", _WORD, "Its upper half."),
    Register("cycles_low", 0x54, "r", _WORD, "Cycles spent busy since `start`."),
    Register("cycles_high", 0x58, "r", _WORD, "Its upper half."),
    Register("saturations", 0x5C, "r", _WORD, "Values clipped since `start`."),
    Register(
        "progress",
        0x60,
        "r",
        Record(layer=8, operation=8),
        "The layer and the operation that the arithmetic is working on.",
    ),
    Register(
        "loading",
        0x64,
        "r",
        Record(layer=8, operation=8, qkv_loaded=1),
        "The layer and operation whose words last entered the weight buffer. `qkv_loaded`: "
        "all of that layer's Q, K and V rows have entered.",
    ),
    Register("rows_loaded", 0x68, "r", _WORD, "That layer's weight rows that have entered."),
    *(
        Register(f"{name}_cycles", 0x6C + 4 * n, "r", _WORD, f"Cycles in which the bus {what}.")
        for n, (name, what) in enumerate(_ACTIVITIES.items())
    ),
    Register(
        "logit",
        0x7C,
        "r",
        LOGIT,
        "Reading takes the oldest logit: `mantissa` times 2 to the power `exponent`, both signed, "
        "or the largest wide value if `clipped`. The core pauses while too many wait.",
    ),
    Register(
        "filter_status",
        0x80,
        "r",
        Record(floor=BIN_BITS, _10=6, waiting=9, _25=5, done=1, present=1),
        "`present`: the core has the logit filter. Without it, this register and the next five "
        "read as 0 and refuse writes. `floor`: the lowest bin that passes, where bin `n` starts at "
        "(`n` - 512) / 8. `waiting`: candidates to be read. `done`: no more will follow them. "
        "Until then, the core pauses while any wait.",
    ),
    Register(
        "filter",
        0x84,
        "rw",
        FILTER,
        "The floor rises to the bin of the `count`th largest logit, unless `count` is 0, and to "
        "`margin` bins below the largest. `by_score`: rank logits with the sampler's noise added. "
        "`use_marks`: marked ids neither move the floor nor count in `histogram`. "
        "`pass_marked`: they also pass from below the floor.",
    ),
    Register(
        "marks",
        0x88,
        "w",
        MARKS,
        "Bit `n` of `bits` marks id 16 times `word` plus `n`. Marks outlast runs and resets.",
    ),
    Register(
        "candidate",
        0x8C,
        "r",
        LOGIT,
        "Reading takes the next logit that passed the filter, in the form of `logit`.",
    ),
    Register("candidate_id", 0x90, "r", _WORD, "The token id of the candidate last taken."),
    Register(
        "histogram",
        0x94,
        "r",
        _WORD,
        "Once the filter is `done`, each read gives the count of logits in one bin, from the bin "
        "below the floor down to bin 0.",
    ),
    Register(
        "drafter_status",
        0x98,
        "r",
        Record(ready=1, drafted=3, _4=27, present=1),
        "`present`: the core can speculate. If not, this register and the next two read as 0 and "
        "refuse writes. `ready`: the drafter has finished forgetting. `drafted`: the guesses that "
        "it added to the step last taken.",
    ),
    Register(
        "speculation",
        0x9C,
        "rw",
        Record(enable=1, host_guesses=1),
        "`enable`: idle columns check guesses, unless logits are read or filtered, or the model is "
        "recurrent. The results are the same, but that of a kept guess leaves `step_end` as it is. "
        "`host_guesses`: with `filter_logits`, a step's tokens after its first are guesses, and "
        "every column's logits go to a filter of its own.",
    ),
    Register(
        "recall",
        0xA0,
        "w",
        Record(token=31, forget=1),
        "Between runs, and while the drafter is `ready`: teaches it `token`, or makes it `forget`. "
        "It learns by itself what is fed while it speculates, and keeps that from run to run.",
    ),
    Register(
        "column",
        0xA4,
        "w",
        Record(value=3),
        "Chooses whose filter the registers show, also during a run. A step's last token is in "
        "column 0, which `start` chooses. Only a core that speculates and has the logit filter has "
        "this register and the next.",
    ),
    Register(
        "column_sample",
        0xA8,
        "r",
        Record(token=24, _24=7, clipped=1),
        "What that column sampled in the latest step. `clipped`: its token was a guess, in which a "
        "value was clipped that `saturations` leaves out.",
    ),
)

REGISTERS = {register.name: register for register in _REGISTERS}
STOP_REGISTERS = tuple(name for name in REGISTERS if name.startswith("stop"))
FILTER_REGISTERS = ("filter_status", "filter", "marks", "candidate", "candidate_id", "histogram")
SPECULATION_REGISTERS = ("drafter_status", "speculation", "recall")
COLUMN_REGISTERS = ("column", "column_sample")


def absent_registers(core: CoreConfig) -> tuple[str, ...]:
    """Those of the units that `core` is built without."""
    return (
        FILTER_REGISTERS * (not core.logit_filter)
        + SPECULATION_REGISTERS * (not core.speculate)
        + COLUMN_REGISTERS * (core.logit_filters < 2)
    )


def mark_words(ids: Iterable[int]) -> dict[int, int]:
    """The `bits` of each `word` of `marks` that has one of `ids`."""
    words: dict[int, int] = {}
    for token in ids:
        word, place = divmod(token, MARKS.widths["bits"])
        words[word] = words.get(word, 0) | (1 << place)
    return words


def wide_logits(words: Sequence[int]) -> Ints:
    """The wide values that these reads of `logit` stand for."""
    packed = np.array(words, np.int64)

    def signed_field(name: str) -> Ints:
        at_top = packed << (64 - LOGIT.offsets[name] - LOGIT.widths[name])
        return at_top >> (64 - LOGIT.widths[name])

    distance = np.minimum(-signed_field("exponent"), 63)
    values = (signed_field("mantissa") << WIDE.fraction) >> distance
    return np.where(signed_field("clipped"), WIDE.high, values)
