"""The IP core as one Verilog file, arranged for whoever integrates it."""

import re
from dataclasses import asdict

from boards.core import CoreConfig
from hw.core.ip import TOP, IpCore
from hw.flow.ip_interfaces import vivado_attributes
from hw.flow.verilog import Attach, to_verilog
from hw.flow.verilog_rewrites import require_matches

VERSION = "0.1.0"
"""The package's version, as in pyproject.toml."""

_FILE = """\
// Llamaranth {version}: an FPGA accelerator for Llama 2 and its relatives.
// SPDX-License-Identifier: Apache-2.0
//
// Generated from Python by `llamaranth build`, so change a parameter there and not here.
// integration.md describes the ports, and registers.md the registers.
//
// Parameters:
{parameters}

`timescale 1ns / 1ps

// Waivers for the way that Amaranth and Yosys write Verilog. They end with this file.
// verilator lint_save
{waivers}

{modules}
// verilator lint_restore
"""
# Verilator refuses a name that it does not know, so these are its older, broader names.
WAIVERS = {
    "WIDTH": "Operands are extended and results truncated by Verilog's own rules",
    "CASEINCOMPLETE": "A default is assigned before each case statement",
    "LITENDIAN": "A field of no bits is declared as [-1:0]",
    "UNSIGNED": "A comparison with zero is kept even where it is always true",
    "CMPCONST": "So is one with the largest value",
    "UNUSED": "Each field of a structure gets a wire, to be seen in waveforms",
    "DECLFILENAME": "All modules are in one file",
}

_CHANNELS = {
    "aw": "write address",
    "w": "write data",
    "b": "write response",
    "ar": "read address",
    "r": "read data",
}
# In the order of the AXI specification's tables.
_AXI_SIGNALS = ("id", "addr", "len", "size", "burst", "lock", "cache", "prot", "qos")
_AXI_SIGNALS += ("data", "strb", "resp", "last", "valid", "ready")

_TOP_MODULE = re.compile(rf"^module {TOP}\((.*?)\);\n(.*?^endmodule\n)", re.MULTILINE | re.DOTALL)
# A port's direction, and on the next line its kind of net.
_DECLARATION = re.compile(
    r"^  (?:in|out)put (?:\[\d+:0\] )?(\w+);\n  (?:wire|reg) (?:\[\d+:0\] )?\1\b.*;\n", re.MULTILINE
)


def ip_verilog(core: CoreConfig, weights: bytes | None = None, attach: Attach | None = None) -> str:
    """The core's Verilog, as the bundle holds it and the simulator compiles it."""
    modules = to_verilog(IpCore(core=core, weights=weights), name=TOP, attach=attach)
    parameters = asdict(core) | ({"on-chip weights": f"{len(weights)} bytes"} if weights else {})
    return _FILE.format(
        version=VERSION,
        parameters="\n".join(f"//   {name:16}{value}" for name, value in parameters.items()),
        waivers="\n".join(
            f"// {why}.\n// verilator lint_off {name}" for name, why in WAIVERS.items()
        ),
        modules=order_ports(modules, core),
    )


def order_ports(verilog: str, core: CoreConfig) -> str:
    """List and declare the top module's ports bus by bus, with the attributes for Vivado."""
    verilog, tops = _TOP_MODULE.subn(lambda top: _ordered_top(top, core), verilog)
    require_matches("top modules", found=tops, expected=1)
    return verilog


def _port_groups(core: CoreConfig) -> dict[str, list[str]]:
    """By heading, the ports that may come under it."""
    master = "AXI3 master" if core.axi3 else "AXI4 master"
    buses = {bus: f"{master} {bus.removeprefix('m_axi')}".rstrip() for bus in core.masters}
    return {
        "Clock, and synchronous reset, active low": ["aclk", "aresetn"],
        **{
            f"{title}: {meaning}": [f"{bus}_{channel}{signal}" for signal in _AXI_SIGNALS]
            for bus, title in (buses | {"s_axi": "AXI4-Lite slave"}).items()
            for channel, meaning in _CHANNELS.items()
        },
        "Interrupt, active high": ["irq"],
        "Each row's result, which may be left open": ["trace_valid", "trace_op", "trace_value"],
        "Where the cycles go, which may be left open": ["profile_valid", "profile_span"],
    }


def _ordered_top(top: re.Match[str], core: CoreConfig) -> str:
    port_list, body = top.groups()
    declarations = {found[1]: found[0] for found in _DECLARATION.finditer(body)}
    listed, declared = [], []
    for heading, candidates in _port_groups(core).items():
        names = [name for name in candidates if name in declarations]
        listed.append(f"  // {heading}\n" + ",\n".join(f"  {name}" for name in names))
        declared += [vivado_attributes(name, core) + declarations[name] for name in names]
    require_matches("ports in _port_groups", found=len(declared), expected=port_list.count(",") + 1)
    header = f"module {TOP}(\n" + ",\n\n".join(listed) + "\n);\n"
    return header + "".join(declared) + "\n" + _DECLARATION.sub("", body)
