"""Compiles Verilog and a C++ harness with Verilator, once for each distinct set of inputs."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from hw.flow.process import run_tool
from model_tools.errors import ToolError
from sim.cache import CACHE_VARIABLE, cached_directory, digest
from sim.instruments import WaveformFormat
from sim.toolchain import find_libraries, find_toolchain, tool_environment, tool_output

# Amaranth's Verilog leans on implicit widths and incomplete cases, which lint would flag.
_COMMON_FLAGS = ("--cc", "--exe", "-Wno-fatal", "-Wno-lint", "-Wno-style", "--no-timing")
_SPEED_FLAGS = ("-O3", "--x-assign", "fast", "--x-initial", "fast", "--no-assert")
# A compiler takes minutes over one huge function.
_SPEED_FLAGS += ("--output-split-cfuncs", "3000")
_TRACE_FLAGS = {None: (), "vcd": ("--trace",), "fst": ("--trace-fst",)}
_HEADER_SUFFIXES = (".h", ".hpp")
_LIBRARY = "model.so"
_NO_DEFINES: Mapping[str, int | str] = MappingProxyType({})

# Hides every C++ symbol, so that two models in one process share no state.
_EXPORTS = "{ global: *; local: _Z*; };\n"

# Much of a build goes on reading Verilator's headers, so a design that is split over several files
# has them read only twice: for one precompiled header, which the harness shares, and for the code
# that runs only at the start, which is compiled as one file.
_MAKEFILE = """\
override VK_OBJS_SLOW =
include {prefix}.mk
OPT_FAST = {optimise}
OPT_GLOBAL = -O1
CXXFLAGS += {compile_flags}
LDFLAGS += {link_flags}
CPPFLAGS += $(FIRST_HEADERS)
$(VK_USER_OBJS): FIRST_HEADERS = $(PRECOMPILED) -include harness_defines.h

ifeq ($(VM_PARALLEL_BUILDS),1)
PRECOMPILED = $(VK_PCH_I_FAST)
$(VK_USER_OBJS): $(VK_PCH_H).fast.gch
$(VK_PCH_H).fast.gch: FIRST_HEADERS =
{prefix}__ALL.a: start_up.o
start_up.o: OPT_FAST = $(OPT_SLOW)
start_up.cpp: $(addsuffix .cpp,$(VM_SLOW))
\t$(VERILATOR_INCLUDER) -DVL_INCLUDE_OPT=include $^ > $@
endif
"""


def build_library(
    *,
    verilog: str,
    top: str,
    sources: Sequence[Path],
    defines: Mapping[str, int | str] = _NO_DEFINES,
    trace: WaveformFormat | None = None,
) -> Path:
    """A shared library, for `ctypes`, of the module `top` and the C++ harness in `sources`.

    The harness includes `V<top>.h`, and its `extern "C"` functions are the library's exports.
    Verilator spells a port's `__` as `___05F`. The harness sees each of `defines` as a macro,
    a string as source text, and `VM_TRACE` as 1 if `trace` compiles waveforms in, else 0.

    The code is tuned for speed on this machine's processor. Raises `ToolError` on failure.
    """
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    linux = sys.platform == "linux"
    compile_flags = [native, "-fPIC", "-fno-semantic-interposition", "-DVL_TIME_CONTEXT"]
    link_flags = ["-shared", *(["-Wl,--version-script=exports.map,-z,defs"] if linux else [])]
    if trace == "fst":
        prefix = find_libraries("lz4-c", "zlib")
        compile_flags.append(f"-I{prefix}/include")
        link_flags += [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    directory = build_model(
        verilog=verilog,
        top=top,
        sources=sources,
        output=_LIBRARY,
        prefix=f"V{top}",
        verilator_flags=[*_SPEED_FLAGS, *_TRACE_FLAGS[trace]],
        optimise="-O2",
        compile_flags=compile_flags,
        link_flags=link_flags,
        defines=defines,
    )
    return directory / _LIBRARY


def build_model(
    *,
    verilog: str,
    top: str,
    sources: Sequence[Path],
    output: str,
    prefix: str,
    verilator_flags: Sequence[str],
    optimise: str,
    compile_flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
    defines: Mapping[str, int | str] = _NO_DEFINES,
) -> Path:
    """The cached folder that holds `output`, linked from `sources` and the C++ class `prefix`.

    The cache's key covers every argument, the contents of `sources` and of the headers beside
    them, the versions of Verilator and the compiler, and the processor that the flags select.
    """
    toolchain = find_toolchain()
    if "c++" in toolchain.fetched:
        # That compiler's C++ library is newer than the one that the system would load.
        link_flags = [*link_flags, "-static-libstdc++", "-static-libgcc", "-Wl,--exclude-libs,ALL"]
    macros = tool_output(toolchain.compiler, *compile_flags, "-dM", "-E", "-x", "c++", os.devnull)
    tools = digest(
        tool_output("verilator", "--version"),
        toolchain.compiler,
        *compile_flags,
        *sorted(macros.splitlines()),
    )
    generated = {
        "design.v": verilog,
        "exports.map": _EXPORTS,
        "harness_defines.h": "".join(
            f"#define {name} {int(value) if isinstance(value, int) else value}\n"
            for name, value in sorted(defines.items())
        ),
        "model.mk": _MAKEFILE.format(
            prefix=prefix,
            optimise=optimise,
            compile_flags=" ".join(compile_flags),
            link_flags=" ".join(link_flags),
        ),
    }
    # The build reads copies, so it compiles exactly the bytes that were hashed.
    files = _read_harness(sources) | {name: text.encode() for name, text in generated.items()}
    verilate = ["verilator", *_COMMON_FLAGS, *verilator_flags, "--top-module", top]
    verilate += ["--prefix", prefix, "--Mdir", ".", "-o", output, "design.v"]
    verilate += [source.name for source in sources if source.suffix not in _HEADER_SUFFIXES]

    def compile_model(directory: Path) -> None:
        if " " in str(directory):
            raise ToolError(
                f"Verilator cannot build in {directory}, since the path has a space. "
                f"Set {CACHE_VARIABLE} to a folder whose path has none."
            )
        print(f"Compiling {top} with Verilator (cached afterwards)", file=sys.stderr, flush=True)
        for name, content in files.items():
            (directory / name).write_bytes(content)
        run_tool(
            verilate, name="Verilator", log=directory / "verilator.log", env=tool_environment()
        )
        _supply_runtime(directory, prefix=prefix, tools=tools)
        _make(directory, [output])
        _remove_intermediates(directory, keep={output, *files})

    key = digest(tools, *verilate, *(part for file in files.items() for part in file))
    return cached_directory("verilator", f"{top}-{key}", compile_model)


def _read_harness(sources: Sequence[Path]) -> dict[str, bytes]:
    """The contents of `sources` and of every header in their folders, by file name."""
    files: dict[str, bytes] = {}
    try:
        beside = {path for source in sources for path in source.parent.iterdir()}
        headers = sorted(path for path in beside if path.suffix in _HEADER_SUFFIXES)
        for path in [*sources, *headers]:
            content = path.read_bytes()
            if files.setdefault(path.name, content) != content:
                raise ToolError(f"two harness files are named {path.name}. Rename {path}.")
    except OSError as error:
        raise ToolError(f"cannot read the C++ harness: {error}. Check the path.") from error
    return files


def _supply_runtime(directory: Path, *, prefix: str, tools: str) -> None:
    """Put Verilator's compiled runtime into `directory`, where make finds it up to date.

    It takes longer to compile than a small design, and is the same for all that share switches.
    """
    classes = (directory / f"{prefix}_classes.mk").read_text(encoding="utf-8")
    switches = re.findall(r"^VM_(?!PARALLEL_BUILDS)\w+ = \d+$", classes, re.MULTILINE)
    objects = [f"{name}.o" for name in re.findall(r"^\s+(verilated\w*)", classes, re.MULTILINE)]

    def compile_runtime(runtime: Path) -> None:
        _make(directory, objects)
        for name in objects:
            shutil.copyfile(directory / name, runtime / name)

    runtime = cached_directory("runtime", digest(tools, *switches, *objects), compile_runtime)
    for name in objects:
        shutil.copyfile(runtime / name, directory / name)


def _make(directory: Path, targets: Sequence[str]) -> None:
    # A user's own compiler flags would change the result without changing the key.
    ignored = ("CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDLIBS", "OPT")
    env = {name: value for name, value in tool_environment().items() if name not in ignored}
    command = ["make", "-s", "-f", "model.mk", f"-j{os.cpu_count() or 1}", *targets]
    run_tool(command, name="the C++ compiler", log=directory / "make.log", env=env)


def _remove_intermediates(directory: Path, *, keep: set[str]) -> None:
    """Precompiled headers alone take 100 MB a model. Headers and logs stay, to be read."""
    for path in directory.iterdir():
        if path.name not in keep and path.suffix in (".gch", ".o", ".a", ".d", ".cpp"):
            path.unlink()
