"""The register map as a page of Markdown."""

from collections.abc import Iterable, Sequence

from hw.interfaces.register_map import (
    ADDRESS_BITS,
    FAULT_MESSAGES,
    QUEUE_DEPTH,
    REGISTERS,
    Ending,
    Register,
)

_ACCESS = {"r": "read", "w": "write", "rw": "both"}
_ENDINGS = {
    Ending.NONE: "no run has ended since the last start, or a fault ended it",
    Ending.LENGTH: "`budget` reached 0",
    Ending.STOP: "a stop token was sampled",
    Ending.CONTEXT: "`position` reached the stream's context",
    Ending.HALTED: "the host wrote `control.halt`",
}

_PAGE = """\
<!-- Generated from hw/interfaces/register_map.py by: python -m hw.bundle docs -->
# Registers

The AXI4-Lite port decodes {size} bytes, and every register has 32 bits. A write gets SLVERR and
changes nothing if it lacks any of the four strobes, if the register cannot be written, if it is to
a setting (access "both") while `status.busy` is set, or if it is to a full token queue. The token
queue holds {depth} entries, and so does the result queue unless the core has a longer one.
An unused address reads as 0.

{registers}

Settings are 0 after a reset, except that {resets}.

A base keeps only the bits of a page's number that the core has, so reading it back checks it. If a
write lost any others, each run stops with fault `PLACEMENT` until that register is written again.

## A run

1. Write `control.halt`, and wait until `status.busy` is clear.
2. Write the two base addresses, `options`, `position`, `budget`, `temperature`, `seed` and the stop
   tokens. `position` is 0 for a new text. Left as it is, it continues from the cache.
3. Write `control.start`.
4. Write the prompt to `token_in` as `status.token_room` allows, with `last` set on its final token.
5. While `status.result` is set, read `token_out`.
6. The run is over when `status.busy` and `status.result` are both clear. `status.fault` or
   `status.ending` says why.

## Endings

{endings}

## Faults

{faults}
"""


def register_page() -> str:
    """Every register, the order of a run, and the codes in `status`."""
    registers = sorted(REGISTERS.values(), key=lambda register: register.offset)
    return _PAGE.format(
        size=1 << ADDRESS_BITS,
        depth=QUEUE_DEPTH,
        registers=_table(
            ("Offset", "Name", "Access", "Fields", "Meaning"),
            (
                (f"0x{r.offset:02X}", f"`{r.name}`", _ACCESS[r.access], _fields(r), r.doc)
                for r in registers
            ),
        ),
        resets=" and ".join(f"`{r.name}` is {r.reset}" for r in registers if r.reset),
        endings=_table(
            ("`status.ending`", "Name", "Cause"),
            ((each.value, each.name, _ENDINGS[each]) for each in Ending),
        ),
        faults=_table(
            ("`status.fault`", "Name", "Cause"),
            ((each.value, each.name, message) for each, message in FAULT_MESSAGES.items()),
        ),
    )


def _fields(register: Register) -> str:
    parts = []
    for name in register.fields.names:
        low, width = register.fields.offsets[name], register.fields.widths[name]
        bits = f"[{low + width - 1}:{low}]" if width > 1 else f"[{low}]"
        parts.append(bits if name == "value" else f"`{name}` {bits}")
    return ", ".join(parts)


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])
