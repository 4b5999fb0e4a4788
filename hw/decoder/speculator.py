"""Fills a step's idle columns with guesses, and answers later steps from those that were right."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.interfaces.payloads import Payloads
from hw.lib.pipeline import assign, at_most, flow, register
from model_tools.reference.drafter import ALLOWANCE, COST_SHIFT, MOST_CREDIT, REWARD


class Speculator(wiring.Component):
    """Stands between the token loop and the decoder. Hold it in reset between runs.

    The loop still asks for one sample at a time, so a run ends among guesses as it does anywhere.
    A step whose token the last pass guessed is answered at once, from that guess's column.

    Ports:
        enable: While it is low, steps go straight through. It must hold during a run.
        host_guesses: Then marks all of a step's tokens but the first as guesses.
        shape: The stream's header.
        steps: From the token loop. `ready` rises only when `token` is the step's sample.
        position: That of the step's last token.
        token: The sample.
        guessed: High if the step last taken needed no pass.
        drafted: If it had one, the guesses in it. Otherwise 0.
        passes: To the decoder: a step's tokens, and after them any guesses.
        pass_position: That of the pass's last token.
        samples: Each column's, from the last pass.
        clipped: The columns in which a guess saturated.
        learnt: Every step's tokens, for the drafter.
        guesses: From the drafter.

    Latency: 4 cycles for a guessed step. A pass adds 2 to those, and 3 for each guess.
    Throughput: the decoder's. Reference: `reference.drafter.GuessTracker`.
    """

    enable: Signal
    host_guesses: Signal
    shape: data.View
    steps: stream.Interface
    position: Signal
    token: Signal
    guessed: Signal
    drafted: Signal
    passes: stream.Interface
    pass_position: Signal
    samples: data.View
    clipped: Signal
    learnt: stream.Interface
    guesses: stream.Interface

    def __init__(self, *, core: CoreConfig) -> None:
        self._core = core
        self._payloads = payloads = Payloads(core)
        super().__init__(
            {
                "enable": In(1),
                "host_guesses": In(1),
                "shape": In(payloads.shape),
                "steps": In(stream.Signature(payloads.step)),
                "position": In(payloads.position),
                "token": Out(payloads.token),
                "guessed": Out(1),
                "drafted": Out(payloads.column),
                "passes": Out(stream.Signature(payloads.step)),
                "pass_position": Out(payloads.position),
                "samples": In(payloads.samples),
                "clipped": In(core.columns),
                "learnt": Out(flow(payloads.token)),
                "guesses": In(stream.Signature(payloads.guess)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        step, guess = self.steps.p, self.guesses.p
        own = Signal(self._payloads.step)
        own_position = Signal.like(self.position)
        # The column of the last pass that has the latest step's token. Guesses are in lower ones.
        column = Signal(self._payloads.column)
        unlearnt = Signal(self._payloads.column)
        credit = Signal(range(MOST_CREDIT + 1))
        cost = register(m, "cost", self.position[COST_SHIFT:] + 1)

        next_column = (column - 1)[: len(column)]
        is_right = (column != 0) & (_token_in(own, next_column) == step.token)
        is_kept = register(m, "is_kept", is_right & ~self.clipped.bit_select(next_column, 1))
        has_room = register(
            m,
            "has_room",
            (own.extra_tokens != self._core.columns - 1) & (own_position + 1 != self.shape.context),
        )
        is_usable = guess.found & (guess.token < self.shape.vocab)

        def earn(amount: int) -> None:
            m.d.sync += credit.eq(at_most(credit + amount, len(credit)))

        m.d.comb += [self.passes.p.eq(own), self.pass_position.eq(own_position)]
        m.d.comb += [
            self.token.eq(self.samples[column]),
            self.drafted.eq(Mux(self.guessed, 0, column)),
            self.learnt.p.eq(_token_in(step, unlearnt)),
        ]

        active = self.enable & ~self.shape.recurrent if self._core.recurrent else self.enable
        with m.FSM():
            with m.State("IDLE"):
                m.d.sync += unlearnt.eq(step.extra_tokens)
                with m.If(self.steps.valid & active & self.guesses.valid):
                    m.next = "LEARN"
            with m.State("LEARN"):
                m.d.comb += self.learnt.valid.eq(1)
                m.d.sync += unlearnt.eq(unlearnt - 1)
                with m.If(unlearnt == 0):
                    m.next = "CHECK"
            with m.State("CHECK"):
                m.d.sync += self.guessed.eq(is_kept)
                with m.If(is_kept):
                    earn(REWARD)
                    m.d.sync += column.eq(next_column)
                    m.next = "ANSWER"
                with m.Else():
                    with m.If(step.is_sample):
                        earn(ALLOWANCE)
                    m.d.sync += [own.eq(step), own_position.eq(self.position), column.eq(0)]
                    m.next = "WAIT"
            with m.State("WAIT"):  # For `has_room`.
                m.next = "DRAFT"
            with m.State("DRAFT"):
                is_paid_for = own.has_guesses | (credit >= cost)
                with m.If(self.guesses.valid):
                    m.next = "PASS"
                    with m.If(step.is_sample & is_usable & has_room & is_paid_for):
                        m.d.comb += self.guesses.ready.eq(1)
                        m.d.sync += assign(own, token=guess.token, extra_tokens=column + 1)
                        m.d.sync += assign(own, earlier=Cat(own.token, own.earlier), has_guesses=1)
                        m.d.sync += [own_position.eq(own_position + 1), column.eq(column + 1)]
                        with m.If(~own.has_guesses):
                            m.d.sync += credit.eq(credit - cost)
                        m.next = "WAIT"
            with m.State("PASS"):
                m.d.comb += self.passes.valid.eq(1)
                with m.If(self.passes.ready):
                    m.next = "ANSWER"
            with m.State("ANSWER"):
                m.d.comb += self.steps.ready.eq(1)
                m.next = "IDLE"

        with m.If(~active):
            m.d.comb += [self.passes.p.eq(step), self.pass_position.eq(self.position)]
            m.d.comb += self.passes.p.has_guesses.eq(self.host_guesses)
            m.d.comb += self.passes.valid.eq(self.steps.valid)
            m.d.comb += self.steps.ready.eq(self.passes.ready)
        return m


def _token_in(step: data.View, column: Value) -> Value:
    return Array([step.token, *step.earlier])[column]
