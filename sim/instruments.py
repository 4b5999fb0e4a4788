"""What a simulation records beyond the core's own ports."""

import os
from ctypes import c_char_p, c_uint64
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_END_OF_TIME = 1 << 62
HARNESS_TYPES = (c_char_p, c_uint64, c_uint64, c_uint64)
"""Those of `Instruments.harness_arguments`."""
WaveformFormat = Literal["vcd", "fst"]
Attachment = Literal["probes", "watches"]


@dataclass(frozen=True, kw_only=True)
class Instruments:
    """A waveform, or the probes of `sim.probes`, or neither.

    `cycles` are numbered as the core counts them in its first run, from 1, and go on from there.
    A waveform holds only these, and the probes keep detail only in them. With none, a VCD also
    has the cycles before the first run. The probes pass over gaps of up to `gap_cycles`.
    """

    waveform: Path | None = None
    format: WaveformFormat = "vcd"
    cycles: range | None = None
    probes: bool = False
    gap_cycles: int = 0

    @property
    def trace_format(self) -> WaveformFormat | None:
        return self.format if self.waveform else None

    @property
    def attachment(self) -> Attachment | None:
        """What the design's Verilog needs added."""
        return "probes" if self.probes else "watches" if self.trace_format == "fst" else None

    @property
    def harness_arguments(self) -> tuple[bytes | None, int, int, int]:
        """For opening a harness: the file, the first and last cycle or zeros, and the gap."""
        cycles = self.cycles or (range(1, _END_OF_TIME) if self.trace_format == "fst" else [0])
        return self.waveform and os.fsencode(self.waveform), cycles[0], cycles[-1], self.gap_cycles
