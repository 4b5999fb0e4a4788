"""No unit needs the word that a `no_rw_check` RAM gives while that word is being written."""

import subprocess

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from boards import TARGETS
from hw.flow.verilog import to_verilog
from hw.lib.queue import ram
from llamaranth.backends.simulated import SimulatedBackend
from llamaranth.backends.software import ReferenceBackend
from llamaranth.device import Device
from model_tools.models.loading import lay_out
from sim.design import core_verilog
from sim.toolchain import tool_environment
from tests.hw.flow.collisions import garble_collisions
from tests.models import small_model, tokens

AXI512 = TARGETS["axi512"]
# Writes 17 to address 1, then 34 while it reads that address, and then reads it again.
BENCH = """
module bench;
  reg clk = 0, write = 1;
  reg [1:0] source = 0;
  reg [39:0] i = 17;
  wire [39:0] o;
  store store(.clk(clk), .write(write), .source(source), .i(i), .o(o));
  task tick; begin #1 clk = 1; #1 clk = 0; end endtask
  initial begin
    tick;
    i = 34; source = 1; tick; $display("%0d", o);
    write = 0; tick; $display("%0d", o);
  end
endmodule
"""


class Store(wiring.Component):
    def __init__(self):
        super().__init__({"write": In(1), "source": In(2), "i": In(40), "o": Out(40)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.words = words = ram(40, 4)
        write, read = words.write_port(), words.read_port()
        m.d.comb += [write.addr.eq(1), write.data.eq(self.i), write.en.eq(self.write)]
        m.d.comb += [read.addr.eq(self.source), self.o.eq(read.data)]
        return m


def test_garbling_fails_a_design_that_needs_the_old_word(tmp_path):
    def printed(verilog):
        (tmp_path / "bench.v").write_text(verilog + BENCH)
        command = "iverilog -o bench bench.v && vvp -n bench"
        options = dict(cwd=tmp_path, env=tool_environment(), shell=True, text=True)
        return subprocess.check_output(command, **options).splitlines()

    verilog = to_verilog(Store(), name="store")
    assert printed(verilog) == ["17", "34"]
    notice, during, after = printed(garble_collisions(verilog)[0])
    assert notice == "collision in bench.store"
    assert during not in ("17", "34")
    assert after == "34"


@pytest.mark.slow
def test_axi512_equals_the_reference_when_collisions_give_noise(monkeypatch, capfd):
    verilog, rams = garble_collisions(core_verilog(AXI512.core))
    monkeypatch.setattr("sim.simulator.core_verilog", lambda *_: verilog)
    # Each: the model, its prompt's length, and how often the bus stalls. 70 tokens fill a tile.
    runs = [
        (small_model(), 70, 0),
        (small_model(qk_norm=True, window=5, hidden=300).quantise(weights="int4"), 9, 40),
        (small_model(dim=8, head_dim=2, hidden=1, layers=1), 5, 0),
        (small_model(family="mamba"), 5, 0),
        (small_model(family="xlstm").quantise(weights="int4"), 5, 40),
    ]
    options = dict(max_tokens=4, logits=True, temperature=0.7, seed=1, ignore_eos=True)
    for model, length, stall_percent in runs:
        backend = SimulatedBackend(AXI512, lay_out(model, AXI512), check=True)
        backend.simulator.set_timing(stall_percent=stall_percent)
        with Device(model, backend) as ours, Device(model, ReferenceBackend(model)) as theirs:
            got = ours.generate(tokens(length), **options).finish()
            wanted = theirs.generate(tokens(length), **options).finish()
        assert (got.tokens, got.saturations) == (wanted.tokens, wanted.saturations)
        assert np.array_equal(got.logits, wanted.logits)

    printed = capfd.readouterr().out.splitlines()
    modules = sorted({line for line in printed if line.startswith("collision in")})
    print(f"Of {rams} RAMs:", *modules, sep="\n")
    assert modules, "no RAM had a collision, so none was garbled"
