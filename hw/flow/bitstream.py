"""Builds a board's bitstream, and loads it."""

import hashlib
import json
import sys
from dataclasses import asdict
from pathlib import Path

from boards.target import Target
from hw.fit.check import check_count, check_estimate
from hw.fit.design import Design
from hw.flow import programmer
from hw.flow.board_flow import BITSTREAM, BoardFlow, Implementation, assumed_clock, closed_clock
from hw.flow.floorplan import fix_sites
from hw.flow.outputs import REPORT, Report, building_in, check_build, check_work_folder, write_build
from hw.flow.placement import pack, place_and_route
from hw.flow.progress import stage
from hw.flow.sources import TOP, Sources
from hw.flow.synthesis import netlist_path, synthesise
from hw.flow.vivado import VivadoFlow
from hw.fpga.area import Area
from hw.fpga.family import OpenPart
from hw.soc.platforms import BoardPlatform, board_platform_of
from model_tools.errors import InputError
from model_tools.models.loading import Model, lay_out, load_model
from model_tools.stream.layout import Stream
from model_tools.system.files import PathLike

WORK = "work"
_DEFAULT_SEED = 1


def build(
    target: Target,
    directory: Path,
    *,
    model: PathLike | None = None,
    tokenizer: PathLike | None = None,
    seed: int | None = None,
    program: bool = False,
    flash: bool = False,
    board_file: Path | None = None,
) -> Report:
    """Write the bitstream and `report.json` in `directory`, unless those there are current.

    Returns the report. A design that does not fit or meet timing raises, and replaces neither
    file. The tools' logs and netlists stay in `directory/work`. A board that only a vendor's tool
    can place also gets that tool's files, and if the tool is missing, nothing else.

    `model` and `tokenizer` are what an on-chip board holds, by default the bundled model. With no
    `seed`, a current bitstream of any seed will do. `program` then loads the FPGA, and `flash`
    writes its flash. `board_file` is where `target` came from, which is not to be replaced.
    """
    platform, work = board_platform_of(target), directory / WORK
    flow = _flow_of(platform)
    if program or flash:
        if flow.missing_tool:
            raise InputError(
                f"{'--flash' if flash else '--program'} needs a bitstream, which for {target.name} "
                f"only {flow.missing_tool} makes, and it is not on PATH. "
                f"{flow.next_steps(directory)}"
            )
        programmer.find_programmer()
    fixed = _fixed_model(platform, model, tokenizer)
    stream = lay_out(fixed, target) if fixed else None
    inputs = [*platform.files, *(fixed.files if fixed else ())]
    names = [BITSTREAM, *flow.project_names, *(f"{WORK}/{name}" for name in flow.work_names)]
    check_build(directory, names, inputs=inputs, board_file=board_file)
    check_work_folder(work, TOP, inputs=[*inputs, board_file])
    check_estimate(_design(target, stream), synthesis_follows=True)

    with building_in(directory):
        with stage(f"[1/{flow.stages}] Generating {target.name}"):
            sources = Sources.of(target, stream)
        report = _current_report(directory, flow, sources, seed)
        if report is not None:
            made = directory / BITSTREAM if BITSTREAM in report["files"] else directory
            print(f"{made} is current, so it is not built again", file=sys.stderr)
        else:
            report = _build_anew(flow, sources, stream, directory, seed or _DEFAULT_SEED)
    if BITSTREAM not in report["files"]:
        missing = f"{flow.missing_tool} is not on PATH, so this build has no bitstream."
        print(missing, flow.next_steps(directory), file=sys.stderr)
    if program or flash:
        programmer.program(
            directory / BITSTREAM,
            board_arguments=platform.board.programmer,
            fallback_arguments=platform.board.programmer_fallback,
            flash=flash,
        )
    return report


def takes_synth(target: Target, family: str) -> bool:
    """True if `--synth family` asks for just what a build of this board does anyway."""
    platform = board_platform_of(target)
    return bool(_flow_of(platform).project_names) and platform.family().answers_to(family)


def _build_anew(
    flow: BoardFlow, sources: Sources, stream: Stream | None, directory: Path, seed: int
) -> Report:
    target, work = flow.platform.target, directory / WORK
    files = flow.project(sources, seed)
    area = synthesise_board(target, sources, work, stream)
    if flow.missing_tool:
        clocks = {clock.name: assumed_clock(clock) for clock in flow.platform.logic_clocks}
        digest = None
        if (directory / BITSTREAM).exists():
            print(f"warning: {directory / BITSTREAM} is of an earlier build.", file=sys.stderr)
    else:
        made = flow.implement(sources, work, seed)
        clocks, digest = made.clocks, hashlib.sha256(made.bitstream).hexdigest()
        files[BITSTREAM] = made.bitstream
    report = {
        "board": target.name,
        **asdict(area),
        "clocks": clocks,
        "files": list(files),
        **({"model": stream.model.name, "context": stream.context} if stream else {}),
        "seed": seed,
        "sources_sha256": sources.digest,
        "bitstream_sha256": digest,
        "target": target.to_json(),
    }
    write_build(directory, report, files)
    return report


def synthesise_board(
    target: Target, sources: Sources, work: Path, stream: Stream | None = None
) -> Area:
    """Leave the netlist in `work`. Raises `CapacityError` if it cannot fit the FPGA.

    `stream` is what an on-chip board holds.
    """
    platform = board_platform_of(target)
    memory = platform.memory
    with stage(f"[2/{_flow_of(platform).stages}] Synthesising, with logs in {work}"):
        area = synthesise(
            sources.verilog,
            rtlil=sources.rtlil,
            top=TOP,
            family=sources.part.family,
            directory=work,
            lut_ram_depth=memory.lut_ram_depth,
            for_speed=memory.keeps_up,
        )
    print(f"      {area}", file=sys.stderr)
    check_count(_design(target, stream), area)
    return area


def _design(target: Target, stream: Stream | None) -> Design:
    if stream is None:
        return Design(target=target)
    return Design(target=target, model=stream.model, positions=stream.context)


def _fixed_model(
    platform: BoardPlatform, model: PathLike | None, tokenizer: PathLike | None
) -> Model | None:
    if platform.memory.holds_stream:
        return load_model(model, tokenizer=tokenizer)
    if model is not None or tokenizer is not None:
        raise InputError(
            f"--model and --tokenizer are for on-chip boards, and {platform.target.name} takes its "
            "model at run time. Leave them out, and use: llamaranth run MODEL --backend board "
            "--port PORT"
        )
    return None


def _current_report(
    directory: Path, flow: BoardFlow, sources: Sources, seed: int | None
) -> Report | None:
    """The report in `directory`, if the files beside it are intact and made from `sources`."""
    try:
        report = json.loads((directory / REPORT).read_bytes())
        if report["sources_sha256"] != sources.digest or seed not in (None, report["seed"]):
            return None
        for name, contents in flow.project(sources, report["seed"]).items():
            if (directory / name).read_bytes() != contents:
                return None
        if report["bitstream_sha256"] is None:
            return report if flow.missing_tool else None
        digest = hashlib.sha256((directory / BITSTREAM).read_bytes()).hexdigest()
        return report if report["bitstream_sha256"] == digest else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


class _OpenFlow(BoardFlow):
    """Places, routes and packs Yosys's netlist."""

    stages = 4
    work_names = (BITSTREAM,)

    def implement(self, sources: Sources, work: Path, seed: int) -> Implementation:
        netlist, part = netlist_path(work, TOP), sources.part
        assert isinstance(part, OpenPart)
        with stage("[3/4] Placing and routing, which takes minutes"):
            if self.platform.memory.keeps_up and part.hard_blocks:
                fix_sites(netlist, part.hard_blocks)
            placement = place_and_route(
                netlist,
                part=part,
                target_mhz=self.platform.core_clock.mhz,
                constraints=sources.constraints,
                seed=seed,
                clocks=self.platform.clocks,
            )
        clocks = {
            clock.name: closed_clock(clock, **vars(placement.clock(clock.domain)), seed=seed)
            for clock in self.platform.logic_clocks
        }
        with stage("[4/4] Packing the bitstream"):
            bitstream = pack(netlist, part=part, name=BITSTREAM)
        return Implementation(bitstream=bitstream, clocks=clocks)


_FLOWS: dict[str, type[BoardFlow]] = {"open": _OpenFlow, "vivado": VivadoFlow}


def _flow_of(platform: BoardPlatform) -> BoardFlow:
    return _FLOWS[platform.part.flow](platform)
