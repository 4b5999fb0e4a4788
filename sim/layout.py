"""A GTKWave layout of the signals that `sim.watches` has put in a waveform."""

import re
import shlex
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from model_tools.system.files import atomic_output, read_bytes

SCOPE = "watch"
_FIRST_LINE = "[*] Written by Llamaranth, which replaces it unless this line is gone.\n"
_COMMENT = re.compile(r"^// watch (\w+) (\w+) (\d+) (\w+)$", re.MULTILINE)
# GTKWave's flags for a trace, and for the two ends of a group.
_RADIX_FLAGS = {"hex": "22", "decimal": "24", "signed": "424", "text": "820"}
_BIT, _GROUP_START, _GROUP_END = "28", "800200", "1000200"


class Watch(NamedTuple):
    """One signal. `radix` is `hex`, `decimal`, `signed` or `text`."""

    group: str
    name: str
    bits: int
    radix: str

    def comment(self) -> str:
        return f"// watch {self.group} {self.name} {self.bits} {self.radix}\n"


def layout_of(verilog: str, *, top: str, clock: str) -> str:
    """For a design whose module is `top` in the waveform, and has the port `clock`."""
    watches = [
        Watch(g, name, int(bits), radix) for g, name, bits, radix in _COMMENT.findall(verilog)
    ]
    lines = ["[signals_width] 330", f"@{_BIT}", f"{top}.{clock}"]
    for group, members in groupby(watches, key=lambda watch: watch.group):
        lines += [f"@{_GROUP_START}", f"-{group}"]
        for _, name, bits, radix in members:
            path = f"{top}.{SCOPE}.{group}.{name}"
            lines += (
                [f"@{_RADIX_FLAGS[radix]}", f"{path}[{bits - 1}:0]"]
                if bits > 1
                else [f"@{_BIT}", path]
            )
        lines += [f"@{_GROUP_END}", f"-{group}"]
    return _FIRST_LINE + "\n".join(lines) + "\n"


def layout_path(waveform: Path) -> Path:
    return waveform.with_suffix(".gtkw")


def save_layout(layout: str, waveform: Path) -> str:
    """Write it beside `waveform`, unless the user has saved their own there.

    Returns the command that opens the two.
    """
    path, first_line = layout_path(waveform), _FIRST_LINE.encode()
    if not path.exists() or read_bytes(path, len(first_line)) == first_line:
        with atomic_output(path) as temporary:
            temporary.write_bytes(layout.encode())
    return shlex.join(["gtkwave", str(waveform), str(path)])
