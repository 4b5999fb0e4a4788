"""The `llamaranth` command."""

import argparse
import sys
from collections.abc import Sequence

from model_tools.cli.command import run_command

# By name: the module with `add_arguments` and `main`, and what it does.
COMMANDS = {
    "run": ("llamaranth.commands.run", "generate text"),
    "chat": ("llamaranth.commands.chat", "talk to an instruction-tuned model"),
    "serve": ("llamaranth.commands.serve", "serve a model to OpenAI clients"),
    "export": ("model_tools.export", "write a quantised model, or a weight stream for a board"),
    "eval": ("llamaranth.commands.evaluate", "measure quality against the float model"),
    "inspect": ("llamaranth.commands.inspect", "show a model's shape, formats, size and errors"),
    "estimate": ("llamaranth.commands.estimate", "estimate speed, memory and area from a shape"),
    "tune": ("llamaranth.commands.tune", "size a core for a model and a board"),
    "profile": ("llamaranth.commands.profile", "show where every cycle goes"),
    "build": ("hw.build", "build a bitstream or an IP bundle"),
    "selftest": ("llamaranth.commands.selftest", "check a board's link, memory and arithmetic"),
    "doctor": ("llamaranth.commands.doctor", "find tools and ports, and say how to get the rest"),
    "train": ("llamaranth.commands.train", "train a small model, or fine-tune one"),
}


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)

    def add_arguments(parser: argparse.ArgumentParser) -> None:
        commands = parser.add_subparsers(metavar="COMMAND", required=True)
        for name, (module_name, summary) in COMMANDS.items():
            command = commands.add_parser(name, help=summary, description=summary.capitalize())
            # Only the chosen command is imported.
            if arguments[:1] == [name]:
                # Unlike `import_module`, this says so if a user's file hides the package.
                module = __import__(module_name, globals(), fromlist=["main"])
                module.add_arguments(command)
                command.set_defaults(command_main=module.main, typed=arguments)

    run_command(
        add_arguments,
        lambda args: args.command_main(args),
        prog="llamaranth",
        description="An FPGA accelerator for Llama 2 and its relatives.",
        argv=arguments,
    )
