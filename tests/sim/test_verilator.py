import ctypes
import os

import pytest

from hw.flow.verilog import to_verilog
from model_tools.errors import ToolError
from sim.verilator import build_library
from tests.sim.counter import Counter

HARNESS = """
#include "Vcounter.h"
#include "offset.h"

extern "C" int traced() { return VM_TRACE; }

extern "C" int count(int cycles) {
    VerilatedContext context;
    Vcounter model(&context);
    for (int edge = 0; edge < 2 * cycles; ++edge) {
        model.clk = edge % 2;
        model.eval();
    }
    return model.count___05Fvalue * SCALE + OFFSET;
}
"""


@pytest.fixture
def build(tmp_path):
    def build(*, step=1, scale=1, offset=0, harness=HARNESS, **arguments):
        (tmp_path / "harness.cpp").write_text(harness)
        (tmp_path / "offset.h").write_text(f"#define OFFSET {offset}\n")
        return build_library(
            verilog=to_verilog(Counter(step=step), name="counter"),
            top="counter",
            sources=[tmp_path / "harness.cpp"],
            defines={"SCALE": scale},
            **arguments,
        )

    return build


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"step": 3}, 21),
        pytest.param({"scale": "(2 + 3)"}, 35, marks=pytest.mark.slow),
        pytest.param({"offset": 100}, 107, marks=pytest.mark.slow),
    ],
)
def test_an_edit_takes_effect_while_the_old_library_is_loaded(build, edit, expected):
    old, new = ctypes.CDLL(build()), ctypes.CDLL(build(**edit))
    assert (old.count(7), new.count(7)) == (7, expected)
    assert old.traced() == 0


def test_second_build_is_silent_and_compiles_nothing(build, capsys):
    library = build()
    written = library.stat().st_mtime_ns
    capsys.readouterr()
    assert build() == library
    assert library.stat().st_mtime_ns == written
    assert capsys.readouterr().err == ""


def test_a_library_that_is_cut_is_compiled_again(build):
    library = build(offset=1000)
    os.truncate(library, library.stat().st_size // 2)
    assert ctypes.CDLL(build(offset=1000)).count(7) == 1007


@pytest.mark.slow
def test_tracing_is_compiled_in_on_request(build):
    library = ctypes.CDLL(build(trace="vcd"))
    assert (library.traced(), library.count(7)) == (1, 7)


def test_compiler_error_is_quoted(build, capsys):
    with pytest.raises(ToolError, match=r"(?s)C\+\+ compiler failed.*broken harness"):
        build(harness="#error broken harness\n")
    assert capsys.readouterr().err.count("Compiling counter") == 1


def test_verilog_error_is_quoted():
    with pytest.raises(ToolError, match=r"(?s)Verilator failed.*syntax error"):
        build_library(verilog="module broken(; endmodule", top="broken", sources=[])


def test_missing_source_is_named(tmp_path):
    with pytest.raises(ToolError, match=r"absent\.cpp"):
        build_library(verilog="", top="counter", sources=[tmp_path / "absent.cpp"])
