"""Finds the units and the state machines in an elaborated design, to attach instruments to them."""

from collections.abc import Iterator
from typing import Any, TypeVar

from amaranth import Signal

_Unit = TypeVar("_Unit")


def walk(fragment: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every fragment, parents first, with the names of the submodules that lead to it."""
    yield path, fragment
    for child, name, _ in fragment.subfragments:
        yield from walk(child, (*path, name or "unnamed"))


def fragments_of(fragment: Any, kind: type[_Unit]) -> list[tuple[_Unit, Any]]:
    """Each component of this class, with the fragment that it became."""
    return [
        (origin, each)
        for _, each in walk(fragment)
        for origin in each.origins or ()
        if isinstance(origin, kind)
    ]


def units(fragment: Any, kind: type[_Unit]) -> list[_Unit]:
    """Each component of this class. Column 0's come first."""
    return [unit for unit, _ in fragments_of(fragment, kind)]


def state_machines(fragment: Any) -> Iterator[tuple[tuple[str, ...], Any, dict[int, str]]]:
    """The path to each `m.FSM()`, its state's signal, and the name of each value."""
    for path, each in walk(fragment):
        for statements in each.statements.values():
            for signal in statements._lhs_signals():
                if isinstance(signal, Signal) and signal.name == "fsm_state":
                    yield path, signal, dict(_state_names(signal))


def _state_names(signal: Any) -> Iterator[tuple[int, str]]:
    for value in range(1 << len(signal)):
        try:
            yield value, signal.decoder(value).partition("/")[0]
        except KeyError:
            return
