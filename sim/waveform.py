"""Waveforms that are written whole or not at all, even when the disk fills."""

import os
import shutil
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from threading import Event
from typing import NoReturn

from model_tools.errors import InputError
from model_tools.system.files import atomic_output
from sim.instruments import Instruments
from sim.layout import layout_path

_CHUNK_BYTES = 1 << 20
_FST_HEAD = struct.Struct(">BQ")
# The types of a hierarchy's block, by how it is compressed.
_FST_HIERARCHIES = (4, 6, 7)


def waveform_files(*, wave: Path | None, vcd: Path | None, cycles: range | None) -> list[Path]:
    """What the flags `--wave`, `--vcd` and `--wave-cycles` write, unless they are refused."""
    if wave and wave.suffix.lower() != ".fst":
        raise InputError(
            f"--wave {wave}: viewers need the name to end in .fst. For VCD, use --vcd."
        )
    if cycles and not (wave or vcd):
        raise InputError("--wave-cycles is the window of a waveform. Add --wave FILE.fst.")
    return [wave, layout_path(wave)] if wave else [vcd] if vcd else []


def check_waveform(path: Path | None, error_number: int) -> None:
    """If a harness's `Waveform` has met an error, remove what it wrote and raise."""
    if path is not None and error_number:
        _discard(path, os.strerror(error_number))


def check_closed(instruments: Instruments, error_number: int) -> None:
    """`check_waveform`, once the file is closed. FST's writers pass over errors, so it is read."""
    check_waveform(instruments.waveform, error_number)
    if instruments.waveform and instruments.format == "fst":
        check_fst(instruments.waveform)


def check_fst(path: Path) -> None:
    """A whole FST is blocks, each a type and a length, of which the last is the hierarchy."""
    kind, size = None, path.stat().st_size if path.is_file() else 0
    if size:
        with path.open("rb") as file:
            while len(head := file.read(_FST_HEAD.size)) == _FST_HEAD.size:
                kind, length = _FST_HEAD.unpack(head)
                end = file.tell() - _FST_HEAD.size + 1 + length
                if not file.tell() <= end <= size:
                    kind = None
                    break
                file.seek(end)
    if kind not in _FST_HIERARCHIES:
        _discard(path, "it was cut short")


def keep_fst(written: Path, fst: Path) -> None:
    """Copy what a simulator has written to `fst`, if it is whole."""
    check_fst(written)
    with atomic_output(fst) as temporary:
        shutil.copyfile(written, temporary)


def _discard(path: Path, cause: str) -> NoReturn:
    if path.is_file():
        path.unlink()
    raise InputError(
        f"the waveform cannot be written in {path.parent} ({cause}). "
        "Free some space, write it to another disk, or simulate fewer tokens."
    )


@contextmanager
def piped_waveform(pipe: Path, vcd: Path) -> Iterator[None]:
    """Make a named pipe. What a simulator writes to it during the block becomes the file `vcd`.

    Left to write a file itself, Icarus passes over a full disk, and Verilator hangs.
    """
    os.mkfifo(pipe)
    with (
        open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as source,
        ThreadPoolExecutor(max_workers=1) as pool,
    ):
        os.set_blocking(source.fileno(), True)
        interrupted = Event()
        # While this end is open, the reader waits for a simulator that has not yet started.
        with pipe.open("wb"):
            saving = pool.submit(_save, source, vcd, interrupted)
            try:
                yield
            except BaseException:
                interrupted.set()
                raise
        saving.result()


def _save(source: BufferedReader, vcd: Path, interrupted: Event) -> None:
    try:
        if source.peek():
            with atomic_output(vcd) as temporary, temporary.open("wb") as file:
                shutil.copyfileobj(source, file)
                if interrupted.is_set():
                    raise InterruptedError  # So an earlier file stays as it was.
    finally:
        # The simulator must never be left waiting on a full pipe.
        while source.read(_CHUNK_BYTES):
            pass
