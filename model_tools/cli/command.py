"""What every command line shares. Importing it is quick, so that `--help` is."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from model_tools.errors import InputError, LlamaranthError
from model_tools.system.memory import is_out_of_memory
from model_tools.system.packages import missing_package
from model_tools.system.terminal import ReaderGone, guarded_streams, printable

if TYPE_CHECKING:
    from boards.target import Target

_OUT_OF_MEMORY = "out of memory. Use a smaller model or input, or free some memory."


def run_command(
    add_arguments: Callable[[argparse.ArgumentParser], None],
    main: Callable[[argparse.Namespace], int | None],
    *,
    prog: str | None = None,
    description: str | None = None,
    argv: Sequence[str] | None = None,
) -> NoReturn:
    """Parse the arguments, call `main`, and exit.

    An error of ours, a failed output, or a lack of memory or of a package is a message and
    status 2, unless the error has another.
    """

    def parse_and_run() -> int:
        try:
            parser = argparse.ArgumentParser(prog=prog, description=description)
            add_arguments(parser)
            args = parser.parse_args(argv)
            from model_tools.system.interrupts import tools_end_first  # It needs psutil.

            with tools_end_first():
                return main(args) or 0
        finally:
            sys.stdout.flush()

    with guarded_streams():
        try:
            status = parse_and_run()
        except LlamaranthError as error:
            _report(missing_package(error) or str(error))
            status = error.exit_status
        except KeyboardInterrupt:
            print(file=sys.stderr)
            status = 128 + signal.SIGINT
        except (ReaderGone, BrokenPipeError):
            status = 1
        except Exception as error:
            message = _OUT_OF_MEMORY if is_out_of_memory(error) else missing_package(error)
            if message is None:
                raise
            _report(message)
            status = LlamaranthError.exit_status
    sys.exit(status)


def _report(message: str) -> None:
    """Print an error, which may quote a file or a model."""
    print(f"error: {printable(message)}", file=sys.stderr)


def at_least(low: int) -> Callable[[str], int]:
    """An argument's type: a whole number from `low` up."""

    def whole_number(text: str) -> int:
        if not text.strip().lstrip("-").isdecimal() or int(text) < low:
            raise argparse.ArgumentTypeError(f"must be a whole number from {low} up, not {text!r}")
        return int(text)

    return whole_number


def cycle_window(text: str) -> range:
    """An argument's type: FIRST:LAST, which are both included. Cycles are numbered from 1."""
    found = re.fullmatch(r"([0-9]{1,18}):([0-9]{1,18})", text.replace(",", "").strip())
    first, last = map(int, found.groups()) if found else (1, 0)
    if last < max(first, 1):
        raise argparse.ArgumentTypeError(
            f"must be FIRST:LAST, two cycles in order such as 1000:3000, not {text!r}"
        )
    return range(max(first, 1), last + 1)


def target_named(name: "str | os.PathLike[str]") -> "Target":
    """What `--board name` means."""
    from boards import find_target

    try:
        return find_target(os.fspath(name))
    except ValueError as error:
        raise InputError(str(error)) from None
