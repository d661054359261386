import json
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given
from hypothesis import strategies as st

from splitvane.config.storage import PriceConfig
from splitvane.pricing import Prices
from splitvane.protocols.chat import CHAT
from splitvane.protocols.converse import CONVERSE
from splitvane.protocols.gemini import GEMINI
from splitvane.protocols.messages import MESSAGES
from splitvane.protocols.request import Request
from splitvane.protocols.responses import RESPONSES
from splitvane.records import Exchange
from tests.support.needs import data_rows
from tests.support.replies import message, read, response
from tests.support.upstream import completion

MODELS = st.sampled_from(["gpt-4o-2024-08-06", "claude-sonnet-4-5", "gemini-2.5-pro", "deepseek-chat"])
TOKENS = st.integers(0, 150_000) | st.sampled_from([0, 100_000, 200_000])


@given(MODELS, TOKENS, TOKENS, TOKENS, TOKENS, st.integers(1_750_000_000, 1_800_000_000))
def test_costs_equal_the_library_s(model, fresh, cached, written, output, at):
    counts = {"input_tokens": fresh + cached + written, "cache_write_tokens": written, "output_tokens": output}
    listed = calc_price(
        Usage(cache_read_tokens=cached, **counts), model, genai_request_timestamp=datetime.fromtimestamp(at, UTC)
    )
    assert Prices({})(Exchange("x", at, model=model, cached_tokens=cached, **counts)) == pytest.approx(
        float(listed.total_price)
    )


def test_the_config_s_price_wins_and_an_exact_name_beats_a_pattern():
    prices = Prices({"gpt-*": PriceConfig(input=1, output=1), "gpt-4o": PriceConfig(input=2, output=4, cached=0)})
    usage = {"input_tokens": 10**6, "cached_tokens": 500_000, "output_tokens": 10**6}
    assert [prices(Exchange("x", 0, model=model, **usage)) for model in ("gpt-4o", "gpt-5")] == [5, 2]


def test_an_unknown_model_or_usage_has_no_cost():
    assert Prices({})(Exchange("x", 0, model="our-own", input_tokens=1, output_tokens=1)) is None
    assert Prices({})(Exchange("x", 0, model="gpt-4o", input_tokens=1)) is None


AT = 1_798_000_000
MILLION = {"prompt_tokens": 10**6, "completion_tokens": 0}
LONG_CACHE = {"cache_write_tokens": 9, "cache_write_tokens_details": {"ttl_12h_tokens": 9}}
SMALL = {"input_tokens": 1000, "output_tokens": 100}


def paid(api, reply, prices=None, **where):
    record = read(api, reply, at=AT, **where)[1]
    return Prices(prices or {})(record) if record.cost_usd is None else record.cost_usd


def listed(model, provider=None, context=None, **usage):
    when = datetime.fromtimestamp(AT, UTC)
    price = calc_price(Usage(**usage), model, provider_id=provider, genai_request_timestamp=when, price_context=context)
    return pytest.approx(float(price.total_price))


def chat(model, usage=MILLION, **fields):
    return completion(usage=usage) | {"model": model} | fields


@pytest.mark.parametrize(
    ("more", "input_tokens", "output_tokens"),
    [
        ({"total_tokens": 3100, "completion_tokens_details": {"reasoning_tokens": 2000}}, 1000, 2100),
        ({"total_tokens": 3100}, 1000, 2100),
        ({"completion_tokens_details": {"reasoning_tokens": 2000}}, 1000, 2100),
        ({"total_tokens": 1140, "completion_tokens_details": {"reasoning_tokens": 40}}, 1000, 140),
        ({"total_tokens": 1100, "completion_tokens_details": {"reasoning_tokens": 40}}, 1000, 100),
        ({"total_tokens": 6100, "cache_read_input_tokens": 5000}, 6000, 100),
    ],
)
def test_tokens_that_only_the_total_holds_are_counted(more, input_tokens, output_tokens):
    record = read(CHAT, chat("m", {"prompt_tokens": 1000, "completion_tokens": 100} | more))[1]

    assert record.input_tokens == input_tokens
    assert record.output_tokens == output_tokens


@pytest.mark.parametrize(
    ("stated", "usd"),
    [
        ({"cost": 0, "cost_details": {"upstream_inference_cost": 0.004}}, 0.004),
        ({"cost": 0.0002, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.004}}, 0.0042),
        ({"cost": 0.004, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.004}}, 0.004),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost": 0}, 0),
        ({"cost": {"request_cost": 0.005, "total_cost": 0.006}}, 0.006),
        ({"cost_in_usd_ticks": 5_884_000}, 0.0005884),
    ],
)
def test_a_stated_cost_is_all_that_was_billed(stated, usd):
    assert paid(CHAT, chat("ours", MILLION | stated)) == pytest.approx(usd)
    assert paid(RESPONSES, response(usage=SMALL | stated)) == pytest.approx(usd)
    assert paid(MESSAGES, message(usage=SMALL | stated)) == pytest.approx(usd)


@pytest.mark.parametrize(("tier", "usd"), [("default", 1.25), ("flex", 0.625), ("priority", 2.5), ("scale", None)])
def test_the_service_tier_sets_the_price(tier, usd):
    usage = {"input_tokens": 10**6, "output_tokens": 0}

    assert paid(CHAT, chat("gpt-5", service_tier=tier)) == usd
    assert paid(RESPONSES, response(model="gpt-5", service_tier=tier, usage=usage)) == usd


def test_the_provider_that_served_a_model_sets_its_price():
    model, at_groq = "moonshotai/kimi-k2-instruct", listed("moonshotai/kimi-k2-instruct", "groq", input_tokens=10**6)

    assert paid(CHAT, chat(model), upstream="https://api.groq.com/openai/v1") == at_groq
    assert paid(CHAT, chat(model, x_groq={"id": "req_1"})) == at_groq
    assert paid(CHAT, chat("openai/gpt-4o")) == listed("gpt-4o", input_tokens=10**6)


@pytest.mark.parametrize(
    ("model", "upstream"),
    [
        ("deepseek-ai/deepseek-chat", "http://vllm:8000"),
        ("mistral-small:24b", "http://localhost:11434"),
        ("deepseek-chat", "https://api.groq.com/openai"),
    ],
)
def test_an_open_model_never_gets_its_maker_s_price_at_another_host(model, upstream):
    assert paid(CHAT, chat(model), upstream=upstream) is None


def test_every_model_call_inside_a_reply_is_paid_for():
    iterations = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500},
        {"type": "advisor_message", "model": "claude-opus-4-8", "input_tokens": 2000, "output_tokens": 50},
        {"type": "message"} | SMALL,
    ]
    reply = message(model="claude-sonnet-4-5", usage=SMALL | {"iterations": iterations})

    assert paid(MESSAGES, reply) == pytest.approx((181_000 * 3 + 3600 * 15 + 2000 * 5 + 50 * 25) / 1e6)
    assert read(MESSAGES, reply)[1].input_tokens == 181_000


def test_long_cache_writes_searches_and_audio_have_their_own_prices():
    cache = {"cache_creation_input_tokens": 500, "cache_creation": {"ephemeral_1h_input_tokens": 400}}
    claude = message(model="claude-opus-4-8", usage=SMALL | cache | {"server_tool_use": {"web_search_requests": 2}})
    searches = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")]
    audio = chat("gpt-audio", MILLION | {"prompt_tokens_details": {"audio_tokens": 400}})

    assert paid(MESSAGES, claude) == pytest.approx((1000 * 5 + 100 * 6.25 + 400 * 10 + 100 * 25) / 1e6 + 0.02)
    assert paid(RESPONSES, response(*searches, {"type": "file_search_call"}, model="gpt-5", usage=SMALL)) == listed(
        "gpt-5", web_searches=1, storage_searches=1, **SMALL
    )
    assert paid(CHAT, audio) == listed("gpt-audio", input_tokens=10**6, input_audio_tokens=400)


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        (RESPONSES, response({"type": "image_generation_call"}, model="gpt-5")),
        (RESPONSES, response({"type": "code_interpreter_call"}, model="gpt-5")),
        (MESSAGES, message(model="claude-opus-4-8", usage=SMALL | {"inference_geo": "us"})),
        (MESSAGES, message(model="claude-sonnet-4-5", usage=SMALL | {"speed": "fast"})),
        (
            CHAT,
            chat("gpt-4o", MILLION | {"prompt_tokens_details": LONG_CACHE}),
        ),
    ],
)
def test_a_charge_that_the_list_lacks_makes_the_cost_unknown(api, reply):
    assert paid(api, reply) is None


def test_the_config_can_price_a_server_s_tools():
    reply = response({"type": "code_interpreter_call"}, model="gpt-5", usage=SMALL)

    assert paid(RESPONSES, reply, {"gpt-5": PriceConfig(input=0, output=0, server_tool=30)}) == 0.03


def test_recorded_replies_cost_what_the_library_makes_of_them():
    apis = {"gemini": (GEMINI, "google"), "converse": (CONVERSE, "aws"), "messages": (MESSAGES, "anthropic")}
    when, compared = datetime.fromtimestamp(AT, UTC), 0
    for row in data_rows("traffic/clouds.jsonl.gz") + data_rows("traffic/recorded.jsonl.gz"):
        if row["protocol"] not in apis or row["status"] != 200 or not row.get("body", "").startswith("{"):
            continue
        api, provider = apis[row["protocol"]]
        reply, request = json.loads(row["body"]), Request(api, json.dumps(row["request"]).encode(), row["path"])
        record = read(api, reply, model=request.model)[1]
        # The library's reader knows nothing of iterations, nor of Gemini's searches.
        if record.billing.iterations or "webSearchQueries" in row["body"] or (usd := Prices({})(record)) is None:
            continue
        usage = next(each for each in get_snapshot().providers if each.id == provider).extract_usage(reply)[1]
        price = calc_price(usage, record.model, provider_id=provider, genai_request_timestamp=when)
        assert usd == pytest.approx(float(price.total_price)), row["id"]
        compared += 1
    assert compared > 80
