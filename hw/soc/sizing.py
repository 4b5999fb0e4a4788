"""Changes the size of a target's core, and keeps the rest of it legal."""

import re
from dataclasses import fields, replace
from typing import Any

from boards.core import RECURRENT_BUS_WIDTH, CoreConfig
from boards.target import Target
from hw.soc.platforms import platform_of
from model_tools.errors import InputError

MAX_BUFFER_BYTES = 64 << 10
"""The largest weight buffer that a core gets unless it is asked for."""


def flag(name: str) -> str:
    """The flag that sets the field `name`."""
    return "--" + name.replace("_", "-")


def resize(target: Target, chosen: dict[str, Any], *, memory_mib: int | None = None) -> Target:
    """`target` with `chosen` fields in its core. Raises `InputError`, naming the flag, if it can't.

    Unless they are given too, the buffer shrinks to stay within 64 KiB, the burst shrinks to stay
    legal, and a 32-bit bus loses the recurrent operations. An IP core whose address width changes
    may use all the memory that it can address.
    """
    try:
        core = _resize_core(target.core, chosen) if chosen else target.core
        replace(target, core=core)  # The target may refuse a core that is legal in itself.
    except ValueError as error:
        names = "|".join(field.name for field in fields(CoreConfig))
        cause = re.sub(rf"^({names})\b", lambda name: flag(name[0]), str(error))
        raise InputError(f"{cause}. Choose another value, or leave the flag out.") from None
    if core == target.core and memory_mib is None:
        return target
    memory_bytes = _memory_bytes(target, core, memory_mib)
    try:
        return replace(target, core=core, memory_bytes=memory_bytes)
    except ValueError as error:
        cause = str(error).replace("memory_bytes", "--memory-mib")
        raise InputError(f"{cause}. Choose another value, or leave the flag out.") from None


def _resize_core(core: CoreConfig, chosen: dict[str, Any]) -> CoreConfig:
    if chosen.get("bus_width", core.bus_width) < RECURRENT_BUS_WIDTH:
        chosen = {"recurrent": False} | chosen
    # A burst of one word suits every core, so what this refuses is a value that was chosen.
    resized = replace(core, **{"burst_words": 1, **chosen})
    if chosen.get("speculate") and not resized.speculate:
        raise ValueError("speculate needs at least 2 columns, to check a guess beside a token")
    if "buffer_words" not in chosen:
        words = min(core.buffer_words, MAX_BUFFER_BYTES // resized.lanes)
        resized = replace(resized, buffer_words=words)
    if "burst_words" not in chosen:
        while resized.burst_words < core.burst_words:
            try:
                resized = replace(resized, burst_words=2 * resized.burst_words)
            except ValueError:
                break
    return resized


def _memory_bytes(target: Target, core: CoreConfig, memory_mib: int | None) -> int:
    addressable = 1 << core.address_width
    resizable = platform_of(target).memory.resizable
    if memory_mib is None:
        if resizable and core.address_width != target.core.address_width:
            return addressable
        return min(target.memory_bytes, addressable)
    # A Zynq's DRAM is fixed, but not the share of it that is kept from Linux.
    if not resizable and target.zynq is None:
        raise InputError(f"--memory-mib: {target.name} has its own memory. Leave the flag out.")
    if not 0 < memory_mib << 20 <= addressable:
        raise InputError(
            f"--memory-mib must be at least 1 and within the {addressable:,} bytes that "
            f"{core.address_width} address bits reach, not {memory_mib}. Choose another value, "
            "or raise --address-width."
        )
    return memory_mib << 20
