"""Every build that the manual gives fits its chip, and holds the models that it is given for."""

import re
import shlex
from dataclasses import dataclass, field

import pytest

from boards import TARGETS
from boards.target import Target
from hw.fit.comparison import Fit
from hw.fit.design import Design
from hw.flags.chip import on_chip
from hw.flags.core import resize_target
from hw.soc.platforms import platform_of
from hw.soc.sizing import resize
from model_tools.models.advice import context_on
from model_tools.models.well_known import NAMES, largest_fitting
from sim.estimate.int4 import lanes_for_int4
from sim.estimate.shapes import open_shape
from sim.estimate.summary import estimate
from tests.hw.test_build import parse
from tests.manual.test_links import PAGES, ROOT

# A recipe that names no chip is for the board in its line, its heading or its section's code.
BOARD_CHIPS = {
    "kv260": "xck26",
    "pynq": "xc7z020",
    "zcu104": "xczu7ev",
    "ultra96": "xczu3eg",
    "alveo": "xcu50",
    "arty": "xc7a35t",
    "de10": "5cseba6",
    "ecpix": "lfe5u-85f",
    "orangecrab": "lfe5u-25f",
    "ulx3s": "lfe5u-25f",
}
# A command ends at a quote, a comment or the shell's own syntax. A table may give only flags.
_ARGUMENTS = r"([^`#&|;\n]*)"
BUILD = re.compile(
    rf"(?:(?:llamaranth |hw\.)build |\| `(?=--board \S+[^`]*` \| \S+, \d)){_ARGUMENTS}"
)
USE = re.compile(rf"llamaranth (run|chat|serve|export) {_ARGUMENTS}")
ON_HARDWARE = re.compile(r"--backend (board|uio|litex)|--board \S+\.json")


@dataclass
class Recipe:
    """`models` are the names and weights of those that later commands put on `target`."""

    page: str
    flags: str
    target: Target
    models: list[tuple[str, str]] = field(default_factory=list)

    def faults(self):
        chip, target = platform_of(self.target).chip, self.target
        fit = chip and Fit(area=Design(target=target).area, chip=chip, estimated=True)
        if fit and fit.exceeded:
            yield fit.shortage(fit.exceeded)
        for name, weights in self.models or [("stories260K", "int8")]:
            if not context_on(open_shape(name, weights=weights), target):
                yield f"does not hold {name} at {weights}"


def lines_of(text):
    """Each line, with its section's heading and then that section's lines of code."""
    lines, setting, in_code = [], [], False
    for line in text.splitlines():
        in_code ^= line.startswith("```")
        if in_code:
            setting.append(line)
        elif line.startswith("#"):
            setting = [line]
        lines.append((line, setting))
    return lines


def recipes(text, page=""):
    found, files = [], {}
    for line, setting in lines_of(text.replace("\\\n", " ")):
        for flags in BUILD.findall(line):
            if target := target_of(flags, [line, *setting]):
                models = [(name, "int8") for name in named_in(flags)]
                found.append(Recipe(page, flags.strip(), target, models))
        for command, arguments in USE.findall(line):
            given, *_ = arguments.split() or [""]
            weights = "int4" if "--weights int4" in arguments else "int8"
            models = files.get(given) or [(name, weights) for name in named_in(given)]
            if command == "export" and (output := re.search(r"-o (\S+)", arguments)):
                files[output[1]] = models
            board = re.search(r"--board (\S+)", arguments)
            if board and board[1] in TARGETS:
                # It is checked where it stands, and the page's recipe goes on.
                found.insert(0, Recipe(page, arguments.strip(), TARGETS[board[1]], [*models]))
            elif found and ON_HARDWARE.search(arguments):
                found[-1].models += models
    return found


def target_of(flags, context):
    """None for a command that builds no built-in target, such as one with a placeholder."""
    board = re.search(r"--board (\S+)", flags)
    if not board or board[1] not in TARGETS or re.search(r"--list|--unit", flags):
        return None
    args = parse(*shlex.split(re.sub(r"\$\w+", "90", flags)))
    target = resize_target(TARGETS[args.board], args)
    if platform_of(target).chip:
        return target
    chips = (chip for line in context for name, chip in BOARD_CHIPS.items() if name in line.lower())
    return on_chip(target, next(chips, None))


def named_in(text):
    return [name for name in NAMES if name.lower() in text.lower()]


RECIPES = [each for page in PAGES for each in recipes(page.read_text("utf-8"), page.name)]
CHOOSING = (ROOT / "docs" / "choosing.md").read_text("utf-8")
ROWS = re.findall(r"^\| (.*?) \| (.*?) \| `(--board .*?)` \| (.*?) \|", CHOOSING, re.MULTILINE)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda each: f"{each.page}: {each.flags}")
def test_a_recipe_fits_its_chip_and_holds_its_models(recipe):
    assert not [*recipe.faults()]


@pytest.mark.parametrize(("board", "hardware", "flags", "model"), ROWS, ids=[r[0] for r in ROWS])
def test_a_row_gives_its_chip_and_its_largest_model(board, hardware, flags, model):
    [target] = {
        each.target for each in RECIPES if (each.page, each.flags) == ("choosing.md", flags)
    }
    name, context = largest_fitting(target.core, target.memory_bytes)
    assert model == f"{name}, {context:,}"
    assert platform_of(target).chip.name.removeprefix("lfe5u-") in hardware.lower()


def test_lanes_that_go_with_a_bus_width_are_enough_for_int4():
    text = "".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", " ")
    spans = (span for span in re.split("[`\n]", text) if "--lanes" in span)
    pairs = [dict(re.findall(r"--(lanes|bus-width) (\d+)", span)) for span in spans]
    sizes = [(int(pair["lanes"]), int(pair["bus-width"])) for pair in pairs if len(pair) == 2]
    assert len(sizes) >= 5
    model = open_shape("SmolLM2-135M", weights="int4")
    for lanes, bus_width in sizes:
        target = resize(TARGETS["axi512"], {"lanes": lanes, "bus_width": bus_width})
        assert not lanes_for_int4(model, estimate(model, target), position=0), (lanes, bus_width)


def test_the_manuals_recipes_are_found():
    assert len(ROWS) == CHOOSING.count("| `--board ") >= 15
    assert {"README.md", "arty.md", "boards.md", "estimating.md"} < {each.page for each in RECIPES}
    assert any(each.page == "arty.md" and each.models for each in RECIPES)


@pytest.mark.parametrize(
    ("page", "fault"),
    [
        (
            "### Kria KV260\n```sh\nllamaranth build --board axi512 --lanes 16 --bus-width 128 "
            "--address-width 36 --memory-mib 1536 -o ip\n```",
            r"needs about 25\d block RAMs, and the xck26 has 144",
        ),
        ("`python -m hw.build --board axi512 -o arty`", "DSPs.*the xc7a35t has"),
        ("```\nllamaranth build --board axi512\n./orangecrab.py\n```", "the lfe5u-25f has"),
        (
            "python -m hw.build --board pynq-z2 \\\n -o x\n"
            "llamaranth export meta-llama/Llama-3.2-1B --weights int4 -o small.safetensors\n"
            "llamaranth chat small.safetensors --backend uio",
            "does not hold Llama-3.2-1B at int4",
        ),
        ("llamaranth run stories42M.bin --board ulx3s-85f", "does not hold stories42M at int8"),
    ],
)
def test_a_recipe_that_cannot_work_is_caught(page, fault):
    [recipe] = recipes(page)
    assert re.search(fault, " ".join(recipe.faults()))
