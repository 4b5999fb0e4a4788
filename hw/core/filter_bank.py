"""A logit filter for each column, so that a host which samples can check several guesses a pass."""

from amaranth import Array, Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.core.logit_filter import LogitFilter, filter_ports
from hw.core.logit_queue import LogitQueue
from hw.interfaces.payloads import Payloads
from hw.interfaces.run import earlier_column_ports


class FilterBank(wiring.Component):
    """Has the ports of one `LogitFilter`, whose results are those of the chosen column.

    All the filters have the same settings and marks.

    Ports:
        settings: The `filter` register. It must hold from the reset on.
        marks: Writes to the `marks` register.
        logits: Column 0's, from the logit queue.
        scores: The sampler's score of each.
        earlier_logits: Those of columns 1 and up, which have their queues here.
        earlier_scores: The samplers' scores of those.
        full: High while one of those queues is half full. It must pause the array.
        column: Whose filter the next six ports are.
        o: The logits that passed, with their ids.
        waiting: How many `o` has to give now.
        done: High once those are all that remain.
        floor: The floor's bin.
        below: Once `done`, the count in the bin just below the floor.
        descend: Pulses to show the next lower bin in `below`.

    Latency: a filter's. Throughput: a logit of each column every 5 cycles.
    Reference: `reference.logit_filter.select`.
    """

    settings: data.View
    marks: stream.Interface
    logits: stream.Interface
    scores: stream.Interface
    earlier_logits: list[stream.Interface]
    earlier_scores: list[stream.Interface]
    full: Signal
    column: Signal
    o: stream.Interface
    waiting: Signal
    done: Signal
    floor: Signal
    below: Signal
    descend: Signal

    def __init__(self, *, core: CoreConfig) -> None:
        self._core, payloads = core, Payloads(core)
        super().__init__(
            {
                **filter_ports(core),
                **earlier_column_ports(payloads, In),
                "full": Out(1),
                "column": In(payloads.column),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        filters = [LogitFilter(core=self._core) for _ in range(self._core.columns)]
        for index, (unit, scores) in enumerate(
            zip(filters, [self.scores, *self.earlier_scores], strict=True)
        ):
            m.submodules[f"filter_{index}"] = unit
            wiring.connect(m, wiring.flipped(self.marks), unit.marks)
            wiring.connect(m, wiring.flipped(scores), unit.scores)
            m.d.comb += [
                unit.settings.eq(self.settings),
                unit.o.ready.eq(self.o.ready & (self.column == index)),
                unit.descend.eq(self.descend & (self.column == index)),
            ]

        wiring.connect(m, wiring.flipped(self.logits), filters[0].logits)
        queues = [LogitQueue(core=self._core) for _ in self.earlier_logits]
        for index, (logits, queue) in enumerate(zip(self.earlier_logits, queues, strict=True), 1):
            m.submodules[f"queue_{index}"] = queue
            wiring.connect(m, wiring.flipped(logits), queue.i)
            wiring.connect(m, queue.o, filters[index].logits)
        m.d.comb += self.full.eq(Cat(queue.full for queue in queues).any())

        shown = Array(_results(unit) for unit in filters)[self.column]
        m.d.comb += _results(self).eq(shown)
        return m


def _results(unit: LogitFilter | FilterBank) -> Value:
    return Cat(unit.o.valid, unit.o.p, unit.waiting, unit.done, unit.floor, unit.below)
