"""What all the plots share: their colours, their titles and their files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from model_tools.system.files import atomic_output

# Okabe and Ito's, which readers who are colour-blind can tell apart.
BLUE, SKY, ORANGE, RED, GREEN, GREY = (
    "#0072b2",
    "#56b4e9",
    "#e69f00",
    "#d55e00",
    "#009e73",
    "#666666",
)
# By suffix, the metadata to leave out, since it changes from run to run.
_METADATA = {
    ".png": {"Software": None},
    ".svg": {"Date": None, "Creator": None},
    ".pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}
SUFFIXES = tuple(_METADATA)
# Text stays text. Publishers refuse PDFs with the default Type 3 fonts.
_SETTINGS: Any = {"svg.hashsalt": "0", "svg.fonttype": "none", "pdf.fonttype": 42}


def new_figure(title: str, *, width: float, height: float) -> Figure:
    """Sizes are in inches. `title` names the core and the model."""
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, size="medium", parse_math=False, wrap=True)
    return figure


def in_each_format(stem: Path) -> list[Path]:
    return [stem.with_name(stem.name + suffix) for suffix in SUFFIXES]


def save(figure: Figure, paths: Iterable[Path]) -> None:
    """Each path ends in one of `SUFFIXES`."""
    for path in paths:
        suffix = path.suffix.lower()
        with atomic_output(path) as temporary, rc_context(_SETTINGS):
            figure.savefig(temporary, format=suffix[1:], metadata=_METADATA[suffix], dpi=150)
