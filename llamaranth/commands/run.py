"""Generate text."""

import argparse
import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llamaranth.commands import looking_inside, options
from model_tools.cli.model_flags import add_model_arguments, model_from_arguments
from model_tools.errors import InputError
from model_tools.system.terminal import printable

if TYPE_CHECKING:
    from boards.target import Target
    from llamaranth.backends.base import Backend, Hardware
    from llamaranth.generation import Generation
    from model_tools.models.loading import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    options.add_prompt(parser, max_tokens=128)
    options.add_sampling(parser)
    options.add_speculation(parser, default=False)
    options.add_backend(parser)
    options.add_json(parser)
    looking_inside.add_arguments(parser)
    options.add_core(parser)


def main(args: argparse.Namespace) -> None:
    from llamaranth.settings import Settings, prompt_ids
    from model_tools.system.files import check_outputs

    model = model_from_arguments(args)
    # What can be refused without the hardware is refused before the wait for it.
    prompt = prompt_ids(model, args.token_ids or args.prompt, model.config.context)
    Settings(**options.generation_options(args)).check_model(model)
    check_outputs(looking_inside.check_flags(args), inputs=options.input_files(model, args))
    options.say_unused_sampling(model, args)

    check = args.check or (args.backend == "rtl" and bool(args.dump))
    generation, backend = _generate(model, prompt, args, check=check)
    if args.json:
        counts_passes = backend.hardware or (args.speculate and args.backend == "reference")
        steps = options.steps_json(generation.steps) if counts_passes else []
        print(json.dumps(_report(generation, backend.clock_mhz) | {"steps": steps}))
    if backend.hardware:
        options.say(_speed(generation, model, backend.hardware))
    elif remark := options.passes_remark(generation):
        options.say(f"By the reference's count for {args.board or 'axi512'}{remark}.")
    if check:
        options.say("Every row of every stage equals the reference's.")
    if generation.saturation_warning:
        options.say(generation.saturation_warning)


def _board(args: argparse.Namespace) -> "Target | str | None":
    from llamaranth.device import SOFTWARE

    if args.backend in SOFTWARE:
        return options.resized_target(args)
    if flags := options.core_flags(args):
        raise InputError(
            f"{flags[0]} resizes a simulated core, and hardware has the core that it was built "
            "with. Leave the flag out, or use --backend rtl."
        )
    return args.board


def _generate(
    model: "Model", prompt: list[int], args: argparse.Namespace, *, check: bool
) -> "tuple[Generation, Backend]":
    """Run, and write the files. A divergence keeps the waveform and the stages, which show it."""
    from llamaranth.device import Device, open_backend
    from llamaranth.dump import dump_stages
    from model_tools.system.files import atomic_output, check_output
    from sim.lockstep import DivergenceError

    divergence, board, wave = None, _board(args), args.wave or args.vcd
    with ExitStack() as outputs:
        # The folder comes first, because the other outputs may go into it.
        dump = outputs.enter_context(dump_stages(args.dump)) if args.dump else None
        if args.logits:
            check_output(args.logits)
        waveform = outputs.enter_context(atomic_output(wave)) if wave else None
        instruments = looking_inside.instruments(args, waveform)
        backend = open_backend(
            model, args.backend, board=board, port=args.port, instruments=instruments, check=check
        )
        backend.observer = dump and dump.save
        with Device(model, backend) as device:
            generation = device.generate(
                prompt, logits=bool(args.logits), **options.generation_options(args)
            )
            if args.prefill:
                options.say(options.prefill_notice(prompt))
            try:
                if args.json:
                    generation.finish()
                else:
                    _stream(generation, args.prompt, has_text=model.tokenizer is not None)
            except DivergenceError as error:
                divergence = error
        if divergence is None:
            _check_window(generation, args.wave_cycles)
            if args.logits:
                _save_logits(generation, args.logits)
        elif dump and divergence.stages:
            dump.save_both(*divergence.stages)
    if args.wave:
        _save_layout(backend, args.wave)
    if divergence is None:
        return generation, backend
    if divergence.cycle is None or args.wave:
        raise divergence
    command = looking_inside.recording_command(args, divergence.cycle)
    raise DivergenceError(f"{divergence}. To record the waveform around it:\n  {command}")


def _check_window(generation: "Generation", window: range | None) -> None:
    cycles = sum(step.cycles or 0 for step in generation.steps)
    # Where the host samples, the clock also runs between the core's runs.
    if window and window.start > cycles and not generation.logits_read:
        raise InputError(
            f"--wave-cycles: the run ends in cycle {cycles:,}. Choose earlier cycles, or raise "
            "--max-tokens."
        )


def _save_logits(generation: "Generation", path: Path) -> None:
    import numpy as np

    from model_tools.system.files import atomic_output

    with atomic_output(path) as temporary, temporary.open("wb") as file:
        np.save(file, generation.logits)


def _save_layout(backend: "Backend", wave: Path) -> None:
    from llamaranth.backends.simulated import SimulatedBackend
    from sim.layout import save_layout

    assert isinstance(backend, SimulatedBackend)
    options.say(f"Open the waveform with: {save_layout(backend.simulator.layout, wave)}")


def _stream(generation: "Generation", prompt: str, *, has_text: bool) -> None:
    _show(prompt)
    for token in generation:
        _show(token.text if has_text else f"{token.id} ")
    _show("\n")


def _show(text: str) -> None:
    """Print the exact text, unless a terminal would take part of it for a command."""
    print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)


def _report(generation: "Generation", clock_mhz: float | None) -> dict[str, Any]:
    return {
        "prompt_tokens": generation.prompt_tokens,
        "tokens": generation.tokens,
        "text": generation.text,
        "stop_reason": generation.stop_reason,
        "saturations": generation.saturations,
        "logits_read": generation.logits_read,
        "repeated_steps": generation.repeated_steps,
        "tokens_per_pass": generation.tokens_per_pass,
        "clock_mhz": clock_mhz,
    }


def _speed(generation: "Generation", model: "Model", hardware: "Hardware") -> str:
    from llamaranth.speed import measure_speed

    target = hardware.target
    speed = measure_speed(
        generation.steps, model.quantised, target, bytes_per_cycle=hardware.bytes_per_cycle
    )
    line = f"{speed.cycles_per_token:,.0f} cycles a token, {speed.utilisation:.1%} of the bus"
    if target.clock_mhz:
        rate = target.clock_mhz * 1e6 / speed.cycles_per_token
        line += f", {rate:,.1f} tokens/s at {target.clock_mhz:g} MHz"
    line += options.passes_remark(generation)
    return f"{line} ({speed.tokens} tokens fed, {hardware.label})"
