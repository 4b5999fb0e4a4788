"""Drives a core through its registers, over any transport."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from hw.interfaces.register_map import (
    CORE_ID,
    FAULT_MESSAGES,
    LOGIT,
    LOGIT_DEPTH,
    QUEUE_DEPTH,
    REGISTERS,
    STOP_REGISTERS,
    Ending,
    Fault,
    wide_logits,
)
from hw.soc.link.protocol import max_operations
from llamaranth.transport import RegisterAccess, Transport
from model_tools.errors import DeviceError, InputError
from model_tools.formats import Ints
from model_tools.stream.layout import PAGE_BYTES
from model_tools.stream.trailer import TRAILER_BYTES, UNCHECKED_BYTES, unpack_trailer

_LOGIT_BATCH = 64
_RESULT_REGISTERS = ("token_out", "step_end_low", "step_end_high")

# A register's fields, by name.
_Fields = dict[str, int]


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """One pass through the layers: the tokens that it fed, and the one that it sampled, if any."""

    position: int
    fed: int
    cycles: int
    token: int | None
    drafted: int = 0
    logits: Ints | None = field(default=None, compare=False, repr=False)


class _ResultDecoder:
    """Turns what is read during one run into its steps.

    `logit_words` are the reads of the `logit` register that no step has taken yet. A step that
    ran the classifier takes `vocab` of them, and that is 0 if logits are not read.
    """

    def __init__(self, position: int, *, vocab: int, all_logits: bool) -> None:
        self.vocab, self._all_logits = vocab, all_logits
        self.logit_words: list[int] = []
        self._position, self._last_end_cycle = position, 0

    def decode(self, token_out: _Fields, end_cycle: int, drafted: int) -> StepResult:
        logits = None
        if self.vocab and (token_out["sampled"] or self._all_logits):
            logits = wide_logits(self.logit_words[: self.vocab])
            del self.logit_words[: self.vocab]
        step = StepResult(
            position=self._position,
            fed=token_out["fed"],
            cycles=end_cycle - self._last_end_cycle,
            token=token_out["token"] if token_out["sampled"] else None,
            drafted=drafted,
            logits=logits,
        )
        self._position += step.fed
        self._last_end_cycle = end_cycle
        return step


class Driver:
    """One core. `ending` says why its last run ended. `result_depth` is the core's."""

    def __init__(self, transport: Transport, *, result_depth: int = QUEUE_DEPTH) -> None:
        self._transport, self._result_depth = transport, result_depth
        self._result_registers: tuple[str, ...] = _RESULT_REGISTERS
        self.ending = Ending.NONE
        found = self.read("id")["value"]
        if found != CORE_ID:
            raise DeviceError(
                f"the core's registers have id 0x{found:08X}, and this release drives "
                f"0x{CORE_ID:08X}. Build and program it again."
            )

    def read(self, name: str) -> _Fields:
        """A register's fields."""
        [word] = self._transport.access([read_of(name)])
        return REGISTERS[name].fields.unpack(word)

    def locate(
        self, *, stream: int, cache: int, stream_bytes: int = 1, cache_bytes: int = 1
    ) -> None:
        """Tell the core the bus addresses of its stream and its cache. One on chip has no bytes.

        Raises `InputError` if they cannot work there.
        """
        places = {
            "stream": range(stream, stream + stream_bytes),
            "cache": range(cache, cache + cache_bytes),
        }
        for name, place in places.items():
            if place.start < 0 or place.start % PAGE_BYTES:
                raise InputError(
                    f"the {name} is at {place.start:#x}, and the core needs a multiple of "
                    f"{PAGE_BYTES:,}. Align it."
                )
        if max(stream, cache) < min(place.stop for place in places.values()):
            raise InputError(
                f"the stream's {stream_bytes:,} bytes at {stream:#x} overlap the cache's "
                f"{cache_bytes:,} at {cache:#x}. Move one of them."
            )
        self.halt()
        for name, place in places.items():
            last = max(place.start, place.stop - 1)
            if last >> 64 or not self._set_base(name, place.start, last - last % PAGE_BYTES):
                raise InputError(
                    f"the {name} at {place.start:#x} ends at {last:#x}, beyond the core's address "
                    "bits. Move it lower, or build with a larger --address-width."
                )

    def _set_base(self, name: str, first_page: int, last_page: int) -> bool:
        """Returns whether the core reaches `last_page`: a base drops the bits that it lacks."""
        registers = (f"{name}_high", f"{name}_low")

        def writes(address: int) -> list[RegisterAccess]:
            halves = zip(registers, divmod(address, 1 << 32), strict=True)
            return [write_of(register, value=half) for register, half in halves]

        high, low = self._transport.access(
            [*writes(last_page), *map(read_of, registers), *writes(first_page)]
        )
        return (high << 32) | low == last_page

    def halt(self) -> None:
        """Abandon any run, and wait until the core has let go of the memory."""
        self._halted_status()

    def _halted_status(self) -> _Fields:
        """Halt, and give the idle core's status. One that was idle takes a single round trip."""
        [word] = self._transport.access([write_of("control", halt=1), read_of("status")])
        status = REGISTERS["status"].fields.unpack(word)
        while status["busy"]:
            self._transport.wait()
            status = self.read("status")
        return status

    def finished_positions(self) -> int | None:
        """Halt, and give the position that the last run ended at, unless it was cut short."""
        if self._halted_status()["ending"] in (Ending.NONE.value, Ending.HALTED.value):
            return None
        return self.read("position")["value"]

    def run(
        self,
        prompt: Sequence[int],
        *,
        position: int = 0,
        budget: int,
        temperature: int = 0,
        seed: int = 0,
        stops: Sequence[int] = (),
        all_logits: bool = False,
        read_logits: int = 0,
        use_ram: bool = True,
    ) -> Iterator[StepResult]:
        """Feed `prompt` from `position`, then generate up to `budget` tokens.

        The core itself ends at the first few `stops`. If `read_logits` is the vocabulary's size,
        each step that runs the classifier has its last token's wide logits.

        Raises `DeviceError` for a fault.
        """
        options = {"use_ram": use_ram, "all_logits": all_logits, "read_logits": read_logits > 0}
        settings = [
            write_of("options", **options, interrupt=1),
            write_of("position", value=position),
            write_of("budget", value=budget),
            write_of("temperature", value=temperature),
            write_of("seed", value=seed),
            *_stop_writes(stops),
        ]
        unsent = deque(prompt)
        self._set_up(settings, unsent)
        decoder = _ResultDecoder(position, vocab=read_logits, all_logits=all_logits)
        # A core has a long queue because it outruns its host, so then every poll asks for much.
        outruns_host = self._largest_batch > QUEUE_DEPTH and not read_logits
        yield from self._poll_to_end(decoder, unsent, len(prompt) + budget if outruns_host else 0)

    def speculate_after(self, earlier: Sequence[int] | None) -> None:
        """Have a core that can speculate do so in the runs that follow `earlier`. None stops it."""
        self.halt()
        writes = [write_of("speculation", enable=earlier is not None)]
        if earlier is not None:
            self._wait_for_drafter()
            self._transport.access([write_of("recall", forget=1)])
            self._wait_for_drafter()
            writes += [write_of("recall", token=token) for token in earlier]
        self._transport.access(writes)
        self._result_registers = _RESULT_REGISTERS + ("drafter_status",) * (earlier is not None)

    @property
    def _largest_batch(self) -> int:
        """With the status, this many results fill one frame of the serial link."""
        in_a_frame = (max_operations(self._result_depth) - 1) // len(self._result_registers)
        return min(self._result_depth, in_a_frame)

    def _wait_for_drafter(self) -> None:
        while not self.read("drafter_status")["ready"]:
            pass

    def _set_up(self, settings: Sequence[RegisterAccess], unsent: deque[int]) -> None:
        """Start a run, with as much of its prompt as the token queue holds."""
        tokens = _token_writes(unsent, self._halted_status()["token_room"])
        self.ending = Ending.NONE
        self._transport.access([*settings, *tokens, write_of("control", start=1)])

    def _feed(self, unsent: deque[int], status: _Fields) -> None:
        """Send as much more of the prompt as there is room for."""
        if unsent and status["busy"] and status["token_room"]:
            self._transport.access(_token_writes(unsent, status["token_room"]))

    def _poll_to_end(
        self, decoder: _ResultDecoder, unsent: deque[int], expected: int
    ) -> Iterator[StepResult]:
        """Each step as it ends. The core is fed meanwhile. Polls make room for `expected` steps."""
        batch = 1
        while True:
            batch = min(expected if expected > 0 else batch, self._largest_batch)
            status, results = self._poll(batch)
            expected -= len(results)
            self._feed(unsent, status)
            new_logits = self._drain_logits() if decoder.vocab else []
            decoder.logit_words += new_logits
            yield from (decoder.decode(*result) for result in results)

            if len(results) == batch:
                # More may wait. Over a slow link, one round trip should bring them all.
                batch *= 2
            elif not status["busy"]:
                self.ending = ending_of(status)
                return
            elif not new_logits:
                batch = max(len(results), 1)
                self._transport.wait()

    def _poll(self, count: int) -> tuple[_Fields, list[tuple[_Fields, int, int]]]:
        """The status, and then up to `count` results, each with its last cycle and its guesses."""
        one_result = [*map(read_of, self._result_registers)]
        status, *words = self._transport.access([read_of("status"), *one_result * count])
        results = []
        for start in range(0, len(words), len(one_result)):
            packed, low, high, *drafter = words[start : start + len(one_result)]
            token_out = REGISTERS["token_out"].fields.unpack(packed)
            if token_out["valid"]:
                drafter_status = REGISTERS["drafter_status"].fields.unpack(
                    drafter[0] if drafter else 0
                )
                results.append((token_out, (high << 32) | low, drafter_status["drafted"]))
        return REGISTERS["status"].fields.unpack(status), results

    def _drain_logits(self) -> list[int]:
        """The logits that wait. Those of every result that has been taken are among them."""
        words: list[int] = []
        while True:
            batch = self._transport.access([read_of("logit")] * _LOGIT_BATCH)
            valid = [word for word in batch if word >> LOGIT.offsets["valid"]]
            words += valid
            if len(valid) < len(batch) or len(words) >= LOGIT_DEPTH:
                return words


def verified_checksum(transport: Transport, address: int, size: int) -> int | None:
    """The checksum that the stream in the transport's memory carries, unless it fails that."""
    trailer = unpack_trailer(transport.read_memory(address + size - TRAILER_BYTES, TRAILER_BYTES))
    if trailer["size"] != size:
        return None
    checksum = transport.checksum(address, size - UNCHECKED_BYTES)
    return checksum if checksum == trailer["checksum"] else None


def ending_of(status: _Fields) -> Ending:
    """Why the core stopped. Raises `DeviceError` if that was a fault."""
    try:
        fault, ending = Fault(status["fault"]), Ending(status["ending"])
    except ValueError:
        raise DeviceError(
            f"the core stopped with fault {status['fault']} and ending {status['ending']}, which "
            "this release does not know. Build and program it again."
        ) from None
    if fault != Fault.NONE:
        raise DeviceError(f"the core stopped with fault {fault.value}: {FAULT_MESSAGES[fault]}")
    return ending


def _stop_writes(stops: Sequence[int]) -> Iterator[RegisterAccess]:
    """Fill the stop registers from `stops`, and turn off those that are left."""
    for index, name in enumerate(STOP_REGISTERS):
        yield write_of(name, token=stops[index], enable=1) if index < len(stops) else write_of(name)


def _token_writes(unsent: deque[int], room: int) -> list[RegisterAccess]:
    """Take up to `room` tokens from `unsent`, as the writes that queue them."""
    writes = []
    while unsent and len(writes) < room:
        token = unsent.popleft()
        writes.append(write_of("token_in", token=token, last=not unsent))
    return writes


def read_of(name: str) -> RegisterAccess:
    """The operation that reads a register."""
    return REGISTERS[name].offset, None


def write_of(name: str, **fields: int) -> RegisterAccess:
    """The operation that writes a register. Fields left out are zero."""
    return REGISTERS[name].offset, REGISTERS[name].fields.pack(**fields)
