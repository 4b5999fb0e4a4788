"""The bundled model tells the release's story, and no step takes over 1% more cycles."""

import pytest

from tests.release.files import assert_kept, frozen_json

# The quick suite compiles all of these but one for other tests.
BOARDS = ["axi64", "axi512", "ulx3s-85f-onchip", pytest.param("ulx3s-25f", marks=pytest.mark.slow)]


@pytest.mark.parametrize("board", BOARDS)
def test_a_run_is_as_released_and_no_slower(board, cli):
    prompt = ("--prompt", "Once upon a time there was", "--max-tokens", 8)
    today = cli("run", "--board", board, *prompt, "--json")
    released = frozen_json(f"runs/{board}.json")
    limits = [1.01 * step.pop("cycles") for step in released["steps"]]
    # A board's clock may rise.
    assert (today["clock_mhz"] or 0) >= (released.pop("clock_mhz") or 0)
    assert_kept(released, today)
    for step, limit in zip(today["steps"], limits, strict=True):
        assert step["cycles"] <= limit, step
