"""Saves each stage's integers, for someone else's testbench."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from model_tools.errors import InputError
from model_tools.formats import WIDE
from model_tools.reference import Stage
from model_tools.system.files import unwritable
from model_tools.system.folders import atomic_folder

_WIDE_MASK = (1 << WIDE.bits) - 1


class StageDump:
    """Writes `position_P/[layer_L_]STAGE` in `folder`, as `.npy` and as `.hex`.

    Errors call the folder `shown`.
    """

    def __init__(self, folder: Path, *, shown: Path) -> None:
        self._folder, self._shown = folder, shown

    def save(self, stage: Stage, *, suffix: str = "") -> None:
        folder = self._folder / f"position_{stage.position:04d}"
        name = stage.name if stage.layer is None else f"layer_{stage.layer:02d}_{stage.name}"
        lines = (f"{value:09x}\n" for value in (stage.values & _WIDE_MASK).tolist())
        try:
            folder.mkdir(exist_ok=True)
            np.save(folder / f"{name}{suffix}.npy", stage.values)
            (folder / f"{name}{suffix}.hex").write_text("".join(lines))
        except OSError as error:
            raise unwritable(self._shown, error) from None

    def save_both(self, hardware: Stage, reference: Stage) -> None:
        """A stage that diverged."""
        self.save(hardware)
        self.save(reference, suffix=".reference")


@contextmanager
def dump_stages(directory: Path) -> Iterator[StageDump]:
    """`directory` must be new or empty, and is filled only if the block succeeds."""
    if os.path.isfile(directory) or any(directory.glob("*")):
        raise InputError(f"--dump {directory}: is in use. Name a new or empty folder.")
    with atomic_folder(directory) as temporary:
        yield StageDump(temporary, shown=directory)
