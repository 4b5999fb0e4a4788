"""The order of the packages, and of the rooms in each.

A room is a folder or a loose module directly inside a package. Each line below is a layer, from
the top down. A room may import only those on later lines, and any room of a later package. So
there can be no cycle. A new room must be placed here.
"""

LAYERS = {
    "llamaranth": [
        "__main__ board_table",
        "cli",
        "commands benchmarks",
        "server tuning selftest doctor dump gateware forecast profiling",
        "advice",
        "__init__",
        "chat",
        "device",
        "generation state_file speed",
        "backends history settings",
        "filter_driver",
        "driver link",
        "transport",
    ],
    "sim": [
        "bench estimate formal plots platforms launchers",
        "unit_profile",
        "benches board simulator cocotb_runner profiler",
        "verilator design lockstep recorder waveform cocotb_process",
        "probes watches",
        "toolchain imports hierarchy instruments layout probe_names",
        "conda",
        "cache",
        "__init__",
    ],
    "hw": [
        "build bundle",
        "flags flow",
        "fit",
        "soc",
        "core fpga",
        "decoder",
        "attention recurrent",
        "matrix",
        "memory",
        "interfaces",
        "lib",
        "__init__",
    ],
    "model_tools": [
        "export",
        "cli",
        "models evaluate train",
        "quantise stream",
        "readers reference float_model",
        "quantised checkpoint",
        "config formats tokenizer",
        "__init__",
        "system",
        "errors",
    ],
    "boards": [
        "__init__",
        "ulx3s_onchip",
        "arty arty_platform axi ecpix5 icepi_zero icesugar_pro ulx3s zynq",
        "target",
        "board zynq_system",
        "core ddr3 sdram",
        "checks usb",
    ],
}

# Only these may use argparse, as patterns on a module's name.
COMMAND_MODULES = [
    "*.__main__",
    "llamaranth.cli",
    "llamaranth.commands.*",
    "llamaranth.benchmarks.*",
    "sim.bench",
    "sim.launchers",
    "hw.build",
    "hw.bundle",
    "hw.flags.*",
    "model_tools.export",
    "model_tools.cli.*",
]
