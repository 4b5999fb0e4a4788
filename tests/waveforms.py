"""Waveforms as Surfer's reader sees them, which shares no code with their writers."""

import re

import pywellen

PERIOD_PS = 10_000


class Waves:
    """The changes of each signal, as (time, value), by the end of its name."""

    def __init__(self, path):
        self._file = pywellen.Waveform(str(path))
        self.variables = {each.full_name: each for each in self._file.all_vars()}

    def changes(self, name):
        [variable] = [each for full, each in self.variables.items() if full.endswith(f".{name}")]
        return list(variable.signal)

    def at(self, name, cycle, *, signed_bits=0):
        value = [value for time, value in self.changes(name) if time <= cycle * PERIOD_PS][-1]
        return value - (value >> (signed_bits - 1) << signed_bits) if signed_bits else value

    def words(self, name):
        """What a signal that holds text spells, in turn."""
        known = (value for _, value in self.changes(name) if isinstance(value, int))
        return [value.to_bytes(32).strip(b"\0 ").decode() for value in known]

    def assert_has_all_of(self, layout):
        """Returns the names of the layout's groups."""
        lines = layout.read_text().splitlines()
        signals = [line for line in lines if line[0] not in "[@-"]
        assert len(signals) > 5
        for signal in signals:
            name, _, high = re.fullmatch(r"(.*?)(\[(\d+):0\])?", signal).groups()
            assert self.variables[name].bitwidth == int(high or 0) + 1, signal
        return {line[1:] for line in lines if line[0] == "-"}
