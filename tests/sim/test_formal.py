"""The formal proofs hold, their covers are reached, and each planted bug breaks them."""

import argparse
import inspect
import sys

import pytest

from hw.lib.queue import Queue
from hw.memory.axi_master import AxiMaster
from hw.memory.axi_reader import AxiReader
from hw.memory.axi_writer import AxiWriter
from hw.memory.bursts import BurstSplitter
from hw.memory.weight_buffer import WeightBuffer
from model_tools.errors import InputError, ToolError
from sim.formal.__main__ import main
from sim.formal.proofs import PROOFS

slow = pytest.mark.slow


def source_of(component):
    return inspect.getsource(sys.modules[component.__module__])


def plant(monkeypatch, component, right, wrong):
    """Make `component` elaborate from a copy of its source that says `wrong` for `right`."""
    source = source_of(component)
    assert source.count(right) == 1
    copy = {"__name__": "mutant"}
    exec(compile(source.replace(right, wrong), "mutant.py", "exec"), copy)
    monkeypatch.setattr(component, "elaborate", copy[component.__name__].elaborate)


def bug(name, *fields, marks=slow):
    return pytest.param(*fields, id=name, marks=marks)


# The proof, the component, its right and wrong text, and the claim that must break.
BUGS = [
    bug(
        "reserves_one_word_too_few",
        *("weight_buffer", BurstSplitter, "~(burst.last + 0).as_signed()", "-burst.last"),
        "requests_fit",
        marks=(),
    ),
    bug(
        "offers_without_room",
        *("weight_buffer", BurstSplitter, "free >= longest", "free >= longest - 1"),
        "requests_fit",
    ),
    bug(
        "ring_is_too_small",
        *("weight_buffer", Queue, "full = self.level[-1]", "full = self.level[-2]"),
        "word_finds_room",
    ),
    bug(
        "swaps_neighbours",
        *("weight_buffer", Queue, "read.addr.eq(head)", "read.addr.eq(head ^ 1)"),
        "words_keep_order",
    ),
    bug(
        "drops_a_word_in_a_stall",
        *("weight_buffer", Queue, "fetching | ~has_room", "fetching"),
        "no_word_stuck",
    ),
    bug(
        "overwrites_a_stalled_word",
        *("weight_buffer", Queue, "m.If(taken & fetched)", "m.If(fetched)"),
        "output_holds",
    ),
    bug(
        "queues_a_word_without_taking_it",
        *("weight_buffer", WeightBuffer, "self.i.valid & self.micro_ops.valid", "self.i.valid"),
        "no_word_invented",
    ),
    bug(
        "withdraws_ar_when_stopped",
        *("axi_master", AxiReader, "m.If(ar.ready)", "m.If(ar.ready | ~self.running)"),
        "ar_holds",
        marks=(),
    ),
    bug(
        "overwrites_a_stalled_aw",
        *("axi_master", AxiWriter, "(~aw.valid | aw.ready) & ", ""),
        "aw_holds",
    ),
    bug(
        "overwrites_a_stalled_w",
        *("axi_master", AxiWriter, "(~w.valid | w.ready) & ", ""),
        "w_holds",
    ),
    bug(
        "repeats_w_until_aw_is_taken",
        "axi_master",
        AxiWriter,
        "(channel.valid & ~channel.ready)",
        "(channel.valid & ~(aw.ready & channel.ready))",
        "one_w_for_each_aw",
    ),
    bug("omits_wlast", "axi_master", AxiWriter, "last=1", "last=0", "w_is_last"),
    bug(
        "writes_when_stopped",
        *("axi_master", AxiWriter, "self.running & is_open", "is_open"),
        "aw_starts_only_in_a_run",
    ),
    bug("fixed_bursts", "axi_master", AxiReader, "burst=axi.INCR", "burst=0", "ar_is_incr"),
    bug(
        "crosses_a_page",
        *("axi_master", BurstSplitter, "~burst.word[:bits]", "~(burst.word[:bits] & 0)"),
        "ar_stays_in_its_page",
    ),
    bug(
        "misaligns_writes",
        *("axi_master", AxiWriter, "word.shift_left(lane_bits)", "word.shift_left(lane_bits - 1)"),
        "aw_is_aligned",
    ),
    bug(
        "idle_ignores_writes",
        *("axi_master", AxiMaster, "reader.idle & writer.idle", "reader.idle"),
        "idle_is_exact",
    ),
    bug(
        "idle_after_the_first_beat",
        *("axi_master", AxiReader, "down=fires(r) & r.p.last", "down=fires(r)"),
        "idle_is_exact",
    ),
    bug(
        "beats_wider_than_the_bus",
        *("axi_master_narrow_bus", AxiReader, "(beat_bits // 8)", "(word_bits // 8)"),
        "ar_fits_the_bus",
    ),
]


def proofs(*quick):
    return [pytest.param(name, marks=() if name in quick else slow) for name in PROOFS]


@pytest.mark.parametrize("name", proofs("weight_buffer", "axi_master"))
def test_proof_holds(name, tmp_path):
    outcome = PROOFS[name].prove(tmp_path)
    assert (outcome.status, outcome.broken) == ("PASS", set())


@slow
@pytest.mark.parametrize("name", PROOFS)
def test_every_cover_is_reached(name, tmp_path):
    outcome = PROOFS[name].cover(tmp_path)
    assert outcome.status == "PASS"
    assert outcome.reached == PROOFS[name].names("cover")


def test_each_bug_still_has_its_line():
    """Most of the proofs are slow, and an edit to the gateware should not wait for them."""
    for _, component, right, *_ in (each.values for each in BUGS):
        assert source_of(component).count(right) == 1, right


@pytest.mark.parametrize(("name", "component", "right", "wrong", "claim"), BUGS)
def test_planted_bug_breaks_a_claim(name, component, right, wrong, claim, monkeypatch, tmp_path):
    plant(monkeypatch, component, right, wrong)
    outcome = PROOFS[name].refute(tmp_path, claim=claim)
    assert (outcome.status, outcome.broken) == ("FAIL", {claim})


@slow
@pytest.mark.parametrize(
    ("name", "component", "right", "wrong"),
    [
        ("weight_buffer", BurstSplitter, "free >= longest", "free >= longest - 1"),
        ("axi_master", AxiReader, "m.If(ar.ready)", "m.If(ar.ready | ~self.running)"),
    ],
)
def test_command_fails_on_a_planted_bug(name, component, right, wrong, monkeypatch, tmp_path):
    plant(monkeypatch, component, right, wrong)
    with pytest.raises(ToolError, match=f"{name} is not proved"):
        main(argparse.Namespace(names=[name], output=tmp_path))


def test_command_lists_the_proofs_for_an_unknown_name(tmp_path):
    with pytest.raises(InputError, match="weight_buffer, "):
        main(argparse.Namespace(names=["buffer"], output=tmp_path))
