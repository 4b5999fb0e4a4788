"""Every file in `examples/` runs as written, and so does each example of the first release."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.llamaranth.server.servers import serve_command
from tests.release.files import FROZEN

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
# A released example is run only once it differs from today's, or today's has gone.
TEXTS = {(path.name, path.read_bytes()) for path in EXAMPLES}
RELEASED = [
    pytest.param(path, id=f"released_{path.stem}")
    for path in sorted((FROZEN / "examples").glob("*.py"))
    if (path.name, path.read_bytes()) not in TEXTS
]
# What an example must print. Any other must succeed, and print something.
PRINTS = {
    "gateware_attention": ["Position 3", "They agree"],
    "gateware_decoder": ["They are the same."],
    "gateware_layer": ["Position 2", "They agree"],
    "gateware_mac_array": ["They agree"],
    "gateware_weight_streamer": ["800 words in", "as in NumPy"],
    "generate": ["Once upon a time, there was a little", "Ended by length", "Logits for"],
    "generate_async": ["Once upon a time, there was a little", "One day", "(cancelled)"],
    "openai_client": ["Once upon a time, there was a little", "One day"],
    "own_bus": ["Once upon a time, there", "cycles"],
    "save_restore": ["The core began at position 24."],
}


def test_the_examples_are_found():
    assert set(PRINTS) <= {path.stem for path in EXAMPLES}


@pytest.mark.parametrize("path", EXAMPLES + RELEASED, ids=lambda path: path.stem)
def test_example(path, tmp_path):
    command = [sys.executable, path]
    with ExitStack() as stack:
        if path.stem == "openai_client":
            command.append(stack.enter_context(serve_command("--backend", "reference")).url)
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip()
    assert [text for text in PRINTS.get(path.stem, []) if text not in result.stdout] == []
