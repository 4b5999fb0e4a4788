"""Runs a module of cocotb tests against Verilog text, on Icarus Verilog or Verilator."""

import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from cocotb_tools import config as cocotb_config

from hw.flow.process import log_tail, run_tool
from model_tools.errors import ToolError
from model_tools.system.files import check_output
from sim.cache import cached_directory, digest
from sim.toolchain import find_program, tool_environment, tool_output
from sim.verilator import build_model
from sim.waveform import keep_fst, piped_waveform

_TIMESCALE = "1ns/1ps"
_WAVEFORM = "dump.vcd"
_LOG_LINES_A_TEST = 60

_ICARUS_DUMP = f"""
`timescale {_TIMESCALE}
module waveform_dump;
  initial begin
    $dumpfile("{{file}}");
    #{{start_ns}} $dumpvars(0, {{top}});
    {{stop}}
  end
endmodule
"""


class BenchError(ToolError):
    """A cocotb test failed, or a test that was asked for did not run."""


def run_cocotb(
    *,
    verilog: str,
    top: str,
    module: str,
    simulator: Literal["icarus", "verilator"],
    tests: Sequence[str] | None = None,
    env: Mapping[str, str] | None = None,
    vcd: Path | None = None,
    fst: Path | None = None,
    window_ns: range | None = None,
    probed: Sequence[str] = (),
) -> None:
    """Run the cocotb tests in the importable `module` against the Verilog module `top`.

    `tests` selects tests by their whole names, each with all its parametrisations. The tests see
    `env` in `os.environ`, and run in a temporary folder, so paths in it must be absolute. Time is
    in nanoseconds, with picosecond precision. `random` is seeded with 1 unless
    `COCOTB_RANDOM_SEED` says otherwise. `vcd` receives a waveform, even when a test fails.
    Under Icarus, `fst` may receive it instead, and `window_ns` limits it to those times.
    Under Verilator the tests see only the signals of `top`, and of the modules whose names match a
    pattern in `probed`: making every signal visible triples the time to compile.

    Prints nothing but notices of slow builds. Builds are cached, and any number of calls may run
    at once. Raises `BenchError`, with the failing tests' log, if a test fails or none runs, and
    `ToolError` if the design does not compile or the simulator dies.
    """
    if waveform := fst or vcd:
        check_output(waveform)
    trace = waveform is not None
    if simulator == "icarus":
        built = _build_icarus(verilog + (_dump_module(top, window_ns) if trace else ""), top, trace)
    else:
        built = _build_verilator(verilog, top, trace, probed)
    arguments = {
        "test_module": module,
        "hdl_toplevel": top,
        "hdl_toplevel_lang": "verilog",
        "build_dir": str(built),
        "test_dir": ".",
        "test_filter": None if tests is None else _test_filter(tests),
        # With -n, Ctrl-C ends vvp instead of opening its prompt.
        "test_args": ["-n"] if simulator == "icarus" else [],
        "waves": trace and simulator == "verilator",
    }
    environment = _test_environment(module, env or {})
    if trace and simulator == "icarus":
        environment["SIM_CMD_SUFFIX"] = "-fst" if fst else "-vcd"

    with tempfile.TemporaryDirectory(prefix="llamaranth-bench-") as temporary:
        directory = Path(temporary)
        log = directory / "cocotb.log"
        command = [sys.executable, "-m", "sim.cocotb_process", simulator, json.dumps(arguments)]
        stopped = False
        with nullcontext() if vcd is None else piped_waveform(directory / _WAVEFORM, vcd):
            try:
                run_tool(command, name=simulator, log=log, env=environment)
            except ToolError:
                stopped = True
        if fst and (directory / _WAVEFORM).exists():
            keep_fst(directory / _WAVEFORM, fst)
        _raise_failures(directory, log, module)
        if stopped:
            raise ToolError(
                f"{simulator} stopped while running {module}. Correct what it reports below.\n"
                + log_tail(log)
            )
        _require_ran(directory, log, module, tests)


def _dump_module(top: str, window_ns: range | None) -> str:
    stop = f"#{len(window_ns)} $dumpoff;" if window_ns else ""
    start_ns = window_ns.start if window_ns else 0
    return _ICARUS_DUMP.format(file=_WAVEFORM, top=top, start_ns=start_ns, stop=stop)


def _build_icarus(verilog: str, top: str, trace: bool) -> Path:
    text = f"`timescale {_TIMESCALE}\n{verilog}\n"
    command = ["iverilog", "-g2012", "-o", "sim.vvp", "-s", top]
    if trace:
        command += ["-s", "waveform_dump"]

    def compile_design(directory: Path) -> None:
        (directory / "design.v").write_bytes(text.encode())
        log = directory / "iverilog.log"
        run_tool([*command, "design.v"], name="Icarus Verilog", log=log, env=tool_environment())

    # The compiled file names Icarus's own modules by their absolute paths.
    location = find_program("iverilog", tool_environment()["PATH"]) or ""
    key = digest(text, *command, location, tool_output("iverilog", "-V"))
    return cached_directory("icarus", f"{top}-{key}", compile_design)


def _build_verilator(verilog: str, top: str, trace: bool, probed: Sequence[str]) -> Path:
    libraries = shlex.quote(str(cocotb_config.libs_dir))
    flags = ["--vpi", "--timescale", _TIMESCALE]
    visible = f'public_flat_rw -module "{top}" -var "*"\n'
    visible += "".join(f'public_flat_rd -module "{pattern}" -var "*"\n' for pattern in probed)
    return build_model(
        verilog=f"`verilator_config\n{visible}`verilog\n{verilog}",
        top=top,
        sources=[cocotb_config.share_dir / "lib" / "verilator" / "verilator.cpp"],
        output=top,
        prefix="Vtop",
        verilator_flags=[*flags, *(["--trace"] if trace else [])],
        # Python sets the pace here, so a quick build is worth more than quick code.
        optimise="-O1",
        link_flags=[
            f"-Wl,-rpath,{libraries}",
            f"-L{libraries}",
            *(["-Wl,--no-as-needed"] if sys.platform == "linux" else []),
            "-lcocotbvpi_verilator",
        ],
    )


def _test_filter(tests: Sequence[str]) -> str:
    """cocotb calls a test `module.name`, followed by `/parameter=value` for each parameter."""
    return rf"\.({'|'.join(re.escape(name) for name in tests)})(/|$)"


def _test_environment(module: str, extra: Mapping[str, str]) -> dict[str, str]:
    package = module.partition(".")[0]
    inherited = tool_environment()
    for name in ("PYTEST_CURRENT_TEST", "WAVES", "GUI"):
        inherited.pop(name, None)
    return {
        "COCOTB_RANDOM_SEED": "1",
        # Otherwise cocotb recompiles all that the tests import, NumPy and Amaranth included.
        "COCOTB_REWRITE_ASSERTION_FILES": f"{package}.py {package}/*.py",
        **inherited,
        "COCOTB_ANSI_OUTPUT": "0",
        "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
        **extra,
    }


def _test_cases(directory: Path) -> list[ElementTree.Element]:
    results = directory / "results.xml"
    return list(ElementTree.parse(results).iter("testcase")) if results.exists() else []


def _raise_failures(directory: Path, log: Path, module: str) -> None:
    cases = _test_cases(directory)
    failed = [
        case.attrib["name"]
        for case in cases
        if case.find("failure") is not None or case.find("error") is not None
    ]
    if failed:
        logs = "\n".join(_test_log(log, f"{module}.{name}") for name in failed)
        raise BenchError(
            f"{len(failed)} of {len(cases)} tests in {module} failed: {', '.join(failed)}\n{logs}"
        )


def _test_log(log: Path, test: str) -> str:
    """The end of what was logged between the start of `test` and the next test or the summary."""
    sections = re.split(
        r"^(?=.* cocotb\.regression +(?:running |\*{10}))",
        log.read_text(encoding="utf-8", errors="replace"),
        flags=re.MULTILINE,
    )
    for section in sections:
        if f"running {test} (" in section.partition("\n")[0]:
            return "\n".join(section.splitlines()[-_LOG_LINES_A_TEST:])
    return log_tail(log)


def _require_ran(directory: Path, log: Path, module: str, tests: Sequence[str] | None) -> None:
    ran = [case.attrib["name"] for case in _test_cases(directory) if case.find("skipped") is None]
    if not ran:
        raise BenchError(
            f"no test in {module} ran. Check that it imports, and the names of its tests.\n"
            + log_tail(log)
        )
    for name in tests or ():
        if not any(re.search(_test_filter([name]), f".{case}") for case in ran):
            raise BenchError(f"{module} ran no test named {name}. Check the name.")
