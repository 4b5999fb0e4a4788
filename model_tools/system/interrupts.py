"""Ends the tools that a command has started, before Ctrl-C or a polite kill unwinds it.

A terminal's Ctrl-C reaches them too, but a signal from an editor or a script does not. Either way
they must be gone before their files are removed.
"""

import signal
import sys
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from threading import Event, current_thread, main_thread
from typing import NoReturn

import psutil

_POLL_SECONDS = 0.02
# For a tool that heard the terminal to end by itself, and for one that was told to.
_HEARD_SECONDS, _TOLD_SECONDS = 0.3, 2.0


@contextmanager
def tools_end_first() -> Iterator[None]:
    """In this block SIGINT raises `KeyboardInterrupt`, and SIGTERM exits, once no tool is left."""
    # A shell's `> >(tee log)` is a child too, and is not ours to end.
    inherited = set(psutil.Process().children())
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    heeded = [number for number, handler in usual.items() if handler != signal.SIG_IGN]
    ending = False

    def interrupt(number: int, _: object) -> None:
        nonlocal ending
        if ending:
            return
        ending = True
        try:
            _end_descendants(inherited)
        finally:
            ending = False
        _unwind(number)

    for number in heeded:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in heeded:
            signal.signal(number, usual[number])


@contextmanager
def deferred_interrupt() -> Iterator[Event]:
    """In this block the first Ctrl-C only sets the event. A second interrupts as usual."""
    interrupted, usual = Event(), signal.getsignal(signal.SIGINT)
    if usual == signal.SIG_IGN or current_thread() is not main_thread():
        yield interrupted
        return

    def defer(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        interrupted.set()

    signal.signal(signal.SIGINT, defer)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, usual)


def _unwind(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _end_descendants(inherited: Container[psutil.Process]) -> None:
    if sys.platform == "win32":
        return  # There, Ctrl-C is always the whole console's.
    tools: set[psutil.Process] = set()
    stages = ((0, _HEARD_SECONDS), (signal.SIGINT, _TOLD_SECONDS), (signal.SIGKILL, _TOLD_SECONDS))
    for number, seconds in stages:
        for tool in tools:
            with suppress(psutil.Error):
                tool.send_signal(number)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            # A tool stays on the list when its parent ends.
            children = {child for child in psutil.Process().children() if child not in inherited}
            tools = _living_families(tools | children)
            if not tools:
                return
            time.sleep(_POLL_SECONDS)


def _living_families(processes: set[psutil.Process]) -> set[psutil.Process]:
    """Those of `processes` that have not ended, and their descendants."""
    living = set()
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.update([process, *process.children(recursive=True)])
    return living
