"""Synthesises Verilog with Yosys, and counts what it uses of an FPGA."""

import json
from pathlib import Path

from hw.flow.yowasp import YOSYS_PACKAGE, run_step
from hw.fpga.area import Area
from hw.fpga.family import FpgaFamily, ToolStep


def netlist_path(directory: Path, top: str) -> Path:
    """Where `synthesise` leaves the JSON netlist of `top`."""
    return directory / f"{top}.json"


def synthesise(
    verilog: str,
    *,
    top: str,
    family: FpgaFamily,
    directory: Path,
    rtlil: str | None = None,
    lut_ram_depth: int = 0,
    for_speed: bool = False,
) -> Area:
    """Synthesise the module `top`, flattened, and return its area. Raises `ToolError` on failure.

    `rtlil` holds further modules, such as a top level that an Amaranth platform has prepared.
    `lut_ram_depth` asks for RAMs of up to that many words to be made of LUTs, whatever that costs.
    `for_speed` spends LUTs on shorter paths.

    `directory` is made if need be. It keeps `<top>.v`, the script `<top>.ys`, the netlist
    `<top>.json`, the count of each cell type in `<top>.cells.json`, the whole log in
    `synthesis.log`, and its warnings and errors in `yosys.log`.
    """
    netlist, statistics = netlist_path(directory, top).name, f"{top}.cells.json"
    inputs = {f"{top}.v": verilog}
    script = [f"read_verilog {top}.v"]
    if rtlil is not None:
        inputs[f"{top}.il"] = rtlil
        script.append(f"read_rtlil {top}.il")
    script += [
        # Amaranth calls an array's element `x[0]`, which ABC9 confuses with bit 0 of `x`.
        "rename -hide w:*]",
        *(family.speed_commands if for_speed else ()),
        *family.synthesis_commands(top, lut_ram_depth=lut_ram_depth),
        f"tee -q -o {statistics} stat -json",
        f"write_json {netlist}",
    ]
    inputs[f"{top}.ys"] = "\n".join(script) + "\n"
    step = ToolStep(
        tool="yosys",
        package=YOSYS_PACKAGE,
        # This Yosys loses its standard output once ABC has run, so it must write the log itself.
        arguments=["-q", "-l", "synthesis.log", "-s", f"{top}.ys"],
        inputs=inputs,
        outputs=[netlist, statistics],
    )
    run_step(step, directory)
    cells = json.loads((directory / statistics).read_bytes())["design"]["num_cells_by_type"]
    return family.cell_costs.area(cells)
