"""Rates that follow from simulated cycles alone, and so are the same on every machine."""

import pytest

from llamaranth.benchmarks.onchip import own_rate, slow_host_rates
from model_tools.models.loading import load_model


def test_the_core_makes_9000_tokens_a_second():
    assert own_rate(load_model()) >= 9000


@pytest.mark.slow
def test_a_host_with_a_round_trip_of_16_ms_polls_5000_tokens_a_second():
    polling, with_set_up = slow_host_rates(load_model())
    assert polling >= 5000
    assert 3000 <= with_set_up < polling
