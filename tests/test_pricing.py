from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given
from hypothesis import strategies as st

from splitvane.config.storage import PriceConfig
from splitvane.pricing import Prices
from splitvane.records import Exchange

MODELS = st.sampled_from(["gpt-4o-2024-08-06", "claude-sonnet-4-5", "gemini-2.5-pro", "deepseek-chat"])
TOKENS = st.integers(0, 150_000) | st.sampled_from([0, 100_000, 200_000])


@given(MODELS, TOKENS, TOKENS, TOKENS, TOKENS, st.integers(1_750_000_000, 1_800_000_000))
def test_costs_equal_the_library_s(model, fresh, read, written, output, at):
    counts = {"input_tokens": fresh + read + written, "cache_write_tokens": written, "output_tokens": output}
    listed = calc_price(
        Usage(cache_read_tokens=read, **counts), model, genai_request_timestamp=datetime.fromtimestamp(at, UTC)
    )
    assert Prices({})(Exchange("x", at, model=model, cached_tokens=read, **counts)) == pytest.approx(
        float(listed.total_price)
    )


def test_the_config_s_price_wins_and_an_exact_name_beats_a_pattern():
    prices = Prices({"gpt-*": PriceConfig(input=1, output=1), "gpt-4o": PriceConfig(input=2, output=4, cached=0)})
    usage = {"input_tokens": 10**6, "cached_tokens": 500_000, "output_tokens": 10**6}
    assert [prices(Exchange("x", 0, model=model, **usage)) for model in ("gpt-4o", "gpt-5")] == [5, 2]


def test_an_unknown_model_or_usage_has_no_cost():
    assert Prices({})(Exchange("x", 0, model="our-own", input_tokens=1, output_tokens=1)) is None
    assert Prices({})(Exchange("x", 0, model="gpt-4o", input_tokens=1)) is None
