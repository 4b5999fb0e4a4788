"""What the server says of its device, and of how fast that made a reply."""

from typing import Any

from llamaranth import Device, Generation
from llamaranth.device import backend_of
from llamaranth.speed import measure_speed

Figures = dict[str, Any]


def describe_device(device: Device) -> Figures:
    backend = backend_of(device)
    name = backend.hardware.label if backend.hardware else backend.software_name
    return {"name": name, "clock_mhz": device.clock_mhz, "context": device.context}


def reply_figures(generation: Generation, device: Device) -> Figures:
    """Those that need a core are None in software, and tokens/s also without a clock."""
    figures: Figures = dict.fromkeys(
        ("cycles", "cycles_per_token", "tokens_per_second", "utilisation")
    )
    hardware, steps = backend_of(device).hardware, generation.steps
    if hardware and steps:
        # A prompt goes at another speed, so the rates are those after it, if the reply goes on.
        after_prompt = [step for step in steps if step.position >= len(generation.prompt_tokens)]
        speed = measure_speed(
            after_prompt or steps,
            device.model.quantised,
            hardware.target,
            bytes_per_cycle=hardware.bytes_per_cycle,
        )
        figures = {
            "cycles": sum(step.cycles or 0 for step in steps),
            "cycles_per_token": speed.cycles_per_token,
            "tokens_per_second": device.clock_mhz
            and device.clock_mhz * 1e6 / speed.cycles_per_token,
            "utilisation": speed.utilisation,
        }
    ending = {"tokens_per_pass": generation.tokens_per_pass, "stop_reason": generation.stop_reason}
    return figures | ending
