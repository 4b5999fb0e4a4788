"""Puts a benchmark's table into a page of the manual."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from model_tools.errors import InputError
from model_tools.system.files import atomic_output, read_text


def markdown_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is text, and the others are figures."""
    first, *lines = (f"| {' | '.join(cells)} |\n" for cells in (head, *rows))
    return "".join([first, f"|---|{'--:|' * (len(head) - 1)}\n", *lines])


def rewrite_table(page: Path, table: str) -> None:
    """Put `table` in place of the first that has the same head."""
    old = re.compile(rf"^{re.escape(table.splitlines()[0])}\n(?:\|.*\n)+", re.MULTILINE)
    text, found = old.subn(lambda _: table, read_text(page), count=1)
    if not found:
        raise InputError(f"{page}: has no table with this head. Name another --page.\n{table}")
    with atomic_output(page) as temporary:
        temporary.write_bytes(text.encode())
