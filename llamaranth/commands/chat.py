"""Talk to an instruction-tuned model."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llamaranth
from llamaranth.commands import options
from model_tools.cli.model_flags import add_model_arguments, model_from_arguments
from model_tools.errors import CapacityError, InputError
from model_tools.system.files import check_output, check_outputs
from model_tools.system.terminal import printable

if TYPE_CHECKING:
    from llamaranth import Chat, Generation

_CUT_SHORT = {
    "length": "The reply reached --max-tokens. ",
    "context": "The context is full: /new starts again. ",
    "cancelled": "Interrupted. ",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--system", metavar="TEXT", help="default: the template's own, if any")
    parser.add_argument(
        "--state",
        metavar="FILE",
        type=Path,
        help="resume this conversation if the file exists, and save it after each turn",
    )
    parser.add_argument(
        "--chat-template-kwargs",
        metavar="JSON",
        type=_json,
        default={},
        help="""variables for the template, such as '{"enable_thinking": false}'""",
    )
    options.add_max_tokens(parser, 512)
    options.add_sampling(parser)
    options.add_speculation(parser, default=True)
    options.add_backend(parser)


def main(args: argparse.Namespace) -> None:
    from llamaranth.chat import chat_tokenizer
    from llamaranth.settings import Settings
    from model_tools.tokenizer.chat import check_variables

    model, settings = model_from_arguments(args), options.generation_options(args)
    # What can be refused without the hardware is refused before the wait for it.
    chat_tokenizer(model)
    check_variables(args.chat_template_kwargs)
    Settings(**settings)
    check_outputs([args.state], inputs=options.input_files(model, args))
    options.say_unused_sampling(model, args)

    with (
        _sole_user_of(args.state) if args.state else nullcontext(),
        llamaranth.open_device(model, args.backend, board=args.board, port=args.port) as device,
    ):
        chat = llamaranth.Chat(
            device, system=args.system, chat_template_kwargs=args.chat_template_kwargs
        )
        if args.state:
            _resume(chat, args.state, args.system)
        _converse(chat, settings, args.state)


def _converse(chat: "Chat", settings: dict[str, Any], state: Path | None) -> None:
    interactive = sys.stdin.isatty()
    # A program that reads the replies gets them as they are.
    shown = printable if sys.stdout.isatty() else str
    for line in _lines(interactive):
        if line == "/new":
            chat.clear()
            if state:
                chat.save_state(state)
            continue
        try:
            reply = chat.send(line, **settings)
        except CapacityError as error:
            if not interactive:
                raise
            options.say(f"error: {error} /new does that.")
            continue
        with _interrupt_cancels(reply):
            reply.finish(lambda token: print(shown(token.text), end="", flush=True))
        print(flush=True)
        if state:
            chat.save_state(state)
        if reply.saturation_warning:
            options.say(reply.saturation_warning)
        options.say(_summary(reply))
        if reply.stop_reason == "cancelled" and not interactive:
            raise KeyboardInterrupt


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"must be a JSON object ({error})") from None


@contextmanager
def _sole_user_of(state: Path) -> Iterator[None]:
    """Keeps other chats from the file. The system frees the lock however this process ends."""
    from filelock import FileLock, Timeout

    check_output(state)
    # Each save replaces the state's file, so the lock is on another.
    target = Path(os.path.realpath(state))
    lock = FileLock(target.with_name(f".{target.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"--state {state} is in use by another chat. End that one, or name another file."
        ) from None
    except OSError as error:
        raise InputError(
            f"--state {state}: cannot be locked ({error.strerror}). Choose another path."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


def _resume(chat: "Chat", path: Path, system: str | None) -> None:
    if not path.exists():
        chat.save_state(path)
        return
    opening = chat.messages
    chat.restore_state(path)
    if system is not None and chat.messages[:1] != opening:
        raise InputError(
            f"--state {path} has another system prompt. Leave out --system, or name a new file."
        )
    options.say(f"Resumed {len(chat.messages)} messages from {path}.")


def _lines(interactive: bool) -> Iterator[str]:
    """Each line of the input that is not blank."""
    if interactive:
        with suppress(ImportError):
            import readline  # noqa: F401 - it gives `input` editing and a history.
        options.say("Ctrl-C ends a reply, /new starts again, and Ctrl-D leaves.")
    while True:
        try:
            line = input("> " if interactive else "").strip()
        except EOFError:
            if interactive:
                print()
            return
        except UnicodeDecodeError:
            raise InputError("the input is not valid text. Give it as UTF-8.") from None
        if line:
            yield line


@contextmanager
def _interrupt_cancels(reply: "Generation") -> Iterator[None]:
    """The first Ctrl-C ends the reply between two steps. A second interrupts as usual."""

    def cancel(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        reply.cancel()

    usual = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, cancel)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _summary(reply: "Generation") -> str:
    kept = reply.steps[0].position if reply.steps else 0
    counts = f"{kept} tokens cached, {len(reply.prompt_tokens) - kept} new"
    counts += f", {len(reply.tokens)} generated"
    if cycles := sum(step.cycles or 0 for step in reply.steps):
        counts += f", {cycles:,} cycles{options.passes_remark(reply)}"
    return f"{_CUT_SHORT.get(reply.stop_reason or '', '')}[{counts}]"
