"""Software back ends with the reference's logit filter, read through the real filter driver."""

from collections import deque
from dataclasses import replace

import numpy as np

from boards import TARGETS
from hw.interfaces.register_map import CORE_ID, LOGIT, REGISTERS, Ending
from hw.soc.link.protocol import MAX_OPERATIONS
from llamaranth.backends.base import Hardware, QueriedStep
from llamaranth.driver import Driver
from llamaranth.filter_driver import FilterDriver
from llamaranth.transport import Transport
from model_tools.formats import WIDE
from model_tools.reference.arithmetic import from_wide
from model_tools.reference.logit_filter import (
    CANDIDATE_DEPTH,
    FilterSettings,
    LogitQuery,
    select,
)
from model_tools.reference.sampler import scores

NAMES = {register.offset: name for name, register in REGISTERS.items()}


class FilterRegisters(Transport):
    """The registers of a core whose step gives `logits`, and takes no time.

    `frames` counts the round trips that the serial link would make. An earlier host has left
    `marks` behind.
    """

    def __init__(self, marks=()):
        self.frames, self.logits, self.marks = 0, None, set(marks)
        self._written, self._values = {}, {"id": CORE_ID}
        self._candidates, self._histogram, self._floor = deque(), deque(), 0

    def access(self, operations):
        self.frames += -(-len(operations) // MAX_OPERATIONS)
        read = []
        for offset, value in operations:
            name = NAMES[offset]
            if value is None:
                read.append(self._read(name))
            else:
                self._write(name, REGISTERS[name].fields.unpack(value))
        return read

    def write_memory(self, address, data):
        raise AssertionError("sampling needs no memory")

    read_memory = write_memory

    def _write(self, name, fields):
        self._written[name] = fields
        if name == "marks":
            ids = range(16 * fields["word"], 16 * fields["word"] + 16)
            self.marks -= set(ids)
            self.marks |= {token for token in ids if fields["bits"] >> token % 16 & 1}
        if name == "control" and fields["start"]:
            self._step()

    def _step(self):
        noise = {key: self._written[key]["value"] for key in ("temperature", "seed", "position")}
        noisy = scores(self.logits, **noise)
        flags = {"by_score", "use_marks", "pass_marked"}
        settings = {k: bool(v) if k in flags else v for k, v in self._written["filter"].items()}
        query = LogitQuery(
            settings=FilterSettings(**settings), marks=frozenset(self.marks), histogram_bins=1024
        )
        found = select(self.logits, noisy, query)
        mantissas, exponents = from_wide(found.logits)
        words = mantissas % (1 << 18) | exponents % (1 << 12) << 18 | LOGIT.pack(valid=1)
        self._candidates = deque(zip(words.tolist(), found.ids.tolist(), strict=True))
        self._histogram, self._floor = deque(found.histogram.tolist()), found.floor
        result = {"token": int(np.argmax(noisy)), "fed": 1, "sampled": 1, "valid": 1}
        self._values["token_out"] = REGISTERS["token_out"].fields.pack(**result)
        self._values["status"] = REGISTERS["status"].fields.pack(ending=Ending.LENGTH.value)

    def _read(self, name):
        if name == "candidate" and self._candidates:
            word, self._values["candidate_id"] = self._candidates.popleft()
            return word
        if name == "filter_status":
            waiting = min(len(self._candidates), CANDIDATE_DEPTH - 1)
            done = waiting == len(self._candidates)
            return REGISTERS[name].fields.pack(floor=self._floor, waiting=waiting, done=done)
        if name == "histogram":
            return self._histogram.popleft()
        return self._values.pop(name, 0) if name == "token_out" else self._values.get(name, 0)


def with_filter(backend, config, *, stale_marks=()):
    """Give a software `backend` the filter. Its `registers` count the round trips."""
    registers, unfiltered = FilterRegisters(stale_marks), backend.run
    driver = FilterDriver(registers, Driver(registers), vocab=config.vocab, use_ram=True)

    def run(request):
        if not request.query:
            yield from unfiltered(request)
            return
        [step] = unfiltered(replace(request, logits=True))
        registers.logits = WIDE.from_real(step.logits[-1, : config.sampled_vocab])
        noise = {key: getattr(request, key) for key in ("temperature", "seed", "position")}
        [filtered] = driver.steps(request.tokens, request.query, **noise)
        yield QueriedStep(
            position=step.position,
            tokens=1,
            sampled=filtered.result.token,
            selection=filtered.selection,
        )

    backend.run, backend.registers, backend.has_logit_filter = run, registers, True
    backend.hardware = Hardware(target=TARGETS["ulx3s-85f"], label="the reference")
    return backend
