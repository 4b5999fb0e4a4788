"""The ECP5's PLL."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amaranth import ClockDomain, ClockSignal, Instance, Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import ResetSynchronizer
from amaranth.lib.wiring import In, Out

from hw.fpga.ecp5.cells import pll_outputs
from hw.fpga.timing import Clock

_INPUT_MHZ = (10, 400)
_VCO_MHZ = (400, 800)
_OUTPUT_MHZ = (10, 400)
_MAX_DIVIDER = 128
_PHASE_STEPS = 8  # In one period of the VCO.
_TOLERANCE = 1e-4  # So that 66.67 names 200/3.


@dataclass(frozen=True, kw_only=True)
class PllDividers:
    """The VCO runs at the oscillator times `feedback` / `reference`, and each output divides it."""

    reference: int
    feedback: int
    vco_mhz: float

    def divider(self, mhz: float) -> int:
        return round(self.vco_mhz / mhz)

    def gives(self, mhz: float) -> bool:
        return math.isclose(self.vco_mhz / self.divider(mhz), mhz, rel_tol=_TOLERANCE)


def find_dividers(
    *, oscillator_mhz: float, core_mhz: float, other_mhz: Mapping[str, float]
) -> PllDividers:
    """Dividers that give these clocks to within 0.01%, since baud rates and refresh rely on them.

    Of several, it takes the fastest phase detector, and then the VCO nearest the middle of its
    range. If there are none it raises ValueError, naming the nearest core clocks that exist.
    """
    _check_range("oscillator", oscillator_mhz, _INPUT_MHZ)
    for name, mhz in {"core": core_mhz, **other_mhz}.items():
        _check_range(name, mhz, _OUTPUT_MHZ)

    options = [
        option
        for option in _vco_settings(oscillator_mhz)
        if all(option.gives(mhz) for mhz in other_mhz.values())
    ]
    others = " and ".join(f"{name}_mhz={mhz:g}" for name, mhz in other_mhz.items())
    source = f"from an oscillator of {oscillator_mhz:g} MHz"
    if not options:
        raise ValueError(f"the PLL cannot make {others} {source}. Choose a multiple of 5.")
    exact = [option for option in options if option.gives(core_mhz)]
    if not exact:
        clocks = {
            round(option.vco_mhz / rounding(option.vco_mhz / core_mhz), 3)
            for option in options
            for rounding in (math.floor, math.ceil)
        }
        nearest = sorted(sorted(clocks, key=lambda clock: abs(clock - core_mhz))[:2])
        beside = f" beside {others}" if others else ""
        raise ValueError(
            f"the PLL cannot make core_mhz={core_mhz:g}{beside} {source}. "
            f"Choose {' or '.join(f'{clock:g}' for clock in nearest)}."
        )
    middle_mhz = sum(_VCO_MHZ) / 2
    return min(exact, key=lambda option: (option.reference, abs(option.vco_mhz - middle_mhz)))


def _check_range(name: str, mhz: float, limits: tuple[int, int]) -> None:
    low, high = limits
    if not low <= mhz <= high:
        raise ValueError(f"{name}_mhz must be from {low} to {high}, not {mhz}")


def _vco_settings(oscillator_mhz: float) -> Iterator[PllDividers]:
    """Each legal reference divider and feedback divider, with the VCO's frequency."""
    for reference in range(1, int(oscillator_mhz / _INPUT_MHZ[0]) + 1):
        for feedback in range(1, _MAX_DIVIDER + 1):
            vco_mhz = oscillator_mhz * feedback / reference
            if _VCO_MHZ[0] <= vco_mhz <= _VCO_MHZ[1]:
                yield PllDividers(reference=reference, feedback=feedback, vco_mhz=vco_mhz)


class Pll(wiring.Component):
    """Makes a domain for each of up to three `clocks`, of which the first is the core's.

    The top level adds them with `m.domains += pll.domains`. Each is in reset whenever the PLL is
    not locked, and leaves it on its own clock. A lag is rounded to an eighth of the VCO's period.
    A domain that is `divided_from` another does not count, and is left for the pads to drive.

    Ports:
        oscillator: The board's clock.
        locked: High while the clocks are steady.

    Latency: 2 cycles of each clock, from `locked` to the end of its reset, and 3 of the core's.
    Throughput: none, since it carries no data.
    """

    oscillator: Signal
    locked: Signal

    def __init__(self, *, oscillator_mhz: float, clocks: Sequence[Clock]) -> None:
        self._outputs = pll_outputs(clocks)
        for clock in clocks:
            if not 0 <= clock.lag_degrees < 360:
                raise ValueError(
                    f"{clock.name}_phase_degrees must be at least 0 and under 360, "
                    f"not {clock.lag_degrees}"
                )
        core, *others = clocks
        self._core, self._oscillator_mhz = core, oscillator_mhz
        self.dividers = find_dividers(
            oscillator_mhz=oscillator_mhz,
            core_mhz=core.mhz,
            other_mhz={clock.name: clock.mhz for clock in others if not clock.divided_from},
        )
        self.domains = [ClockDomain(clock.domain, reset_less=clock.forwarded) for clock in clocks]
        super().__init__({"oscillator": In(1), "locked": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        dividers = self.dividers
        feedback = Signal()

        # CLKOP only closes the loop, so no other clock need be a multiple of the reference.
        outputs: dict[str, tuple[Any, int, float]] = {"CLKOP": (feedback, dividers.feedback, 0)}
        for name, wanted in self._outputs.items():
            divider = dividers.divider(wanted.mhz)
            outputs[name] = (ClockSignal(wanted.domain), divider, wanted.lag_degrees)

        settings: dict[str, Any] = {}
        for name, (clock, divider, degrees) in outputs.items():
            coarse, fine = divmod(round(degrees / 360 * divider * _PHASE_STEPS), _PHASE_STEPS)
            settings |= {
                f"o_{name}": clock,
                f"p_{name}_ENABLE": "ENABLED",
                f"p_{name}_DIV": divider,
                # One less than the divider means no shift.
                f"p_{name}_CPHASE": divider - 1 + coarse % divider,
                f"p_{name}_FPHASE": fine,
                f"a_FREQUENCY_PIN_{name}": f"{dividers.vco_mhz / divider:g}",
            }
        for name in ("RST", "STDBY", "PHASESEL0", "PHASESEL1", "PLLWAKESYNC", "ENCLKOP"):
            settings[f"i_{name}"] = 0
        for name in ("PHASEDIR", "PHASESTEP", "PHASELOADREG"):
            settings[f"i_{name}"] = 1
        m.submodules.pll = Instance(
            "EHXPLLL",
            a_FREQUENCY_PIN_CLKI=f"{self._oscillator_mhz:g}",
            # The loop filter.
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            p_CLKI_DIV=dividers.reference,
            p_CLKFB_DIV=1,
            p_FEEDBK_PATH="CLKOP",
            i_CLKI=self.oscillator,
            i_CLKFB=feedback,
            o_LOCK=self.locked,
            **settings,
        )

        self._reset_core(m)
        for wanted in self._outputs.values():
            if wanted is not self._core and not wanted.forwarded:
                reset = ResetSynchronizer(~self.locked, domain=wanted.domain)
                m.submodules[f"{wanted.name}_reset"] = reset
        return m

    def _reset_core(self, m: Module) -> None:
        """The PLL is in a corner of the die, so a plain register takes its reset to the middle."""
        m.domains.near_pll = ClockDomain(local=True)
        m.submodules.core_reset = ResetSynchronizer(~self.locked, domain="near_pll")
        domain = self._core.domain
        reset = Signal(init=1, reset_less=True)
        m.d.comb += [ClockSignal("near_pll").eq(ClockSignal(domain)), ResetSignal(domain).eq(reset)]
        m.d[domain] += reset.eq(ResetSignal("near_pll"))
