"""All that a reply is billed for, and the usage object that OpenAI's two APIs and their copies share."""

from typing import Any

import msgspec

from splitvane.protocols.values import Json, cost, table, text, tokens
from splitvane.records import Billing, Exchange

# What providers call their ordinary price.
_STANDARD_TERMS = ("", "default", "auto", "standard", "on_demand", "global", "not_available", "unspecified")
_OPENAI_FIELDS = {"total_tokens"} | {
    f"{word}_tokens{more}" for word in ("prompt", "completion", "input", "output") for more in ("", "_details")
}
_TICKS_PER_USD = 10**10  # xAI's unit of cost.


class Usage(msgspec.Struct):
    """Totals include their parts: cached tokens are among the input tokens, and reasoning among the output."""

    input_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    """Where the provider states it."""
    provider: str = ""
    extras: dict[str, int] = {}
    terms: dict[str, str] = {}
    iterations: list[tuple[str | None, dict[str, int]]] = []

    def extra(self, name: str, count: Any) -> None:
        """Note a count that has a price of its own, under the name that genai-prices gives it."""
        if count and (count := tokens(count)):
            self.extras[name] = count

    def add(self, name: str) -> None:
        """Count one more call of a tool that the server ran."""
        self.extras[name] = self.extras.get(name, 0) + 1

    def term(self, name: str, value: Any) -> None:
        """Note a setting that changes the price, such as `service_tier`."""
        if (value := text(value).lower()[:64]) not in _STANDARD_TERMS:
            self.terms[name] = value

    def add_tokens(self, other: "Usage") -> None:
        for name in ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens"):
            if more := getattr(other, name):
                setattr(self, name, (getattr(self, name) or 0) + more)

    def counts(self) -> dict[str, int]:
        """As genai-prices names them."""
        return self.extras | {
            "input_tokens": self.input_tokens or 0,
            "cache_read_tokens": self.cached_tokens or 0,
            "cache_write_tokens": self.cache_write_tokens or 0,
            "output_tokens": self.output_tokens or 0,
        }

    def fill(self, record: Exchange) -> None:
        record.input_tokens, record.output_tokens = self.input_tokens, self.output_tokens
        record.cached_tokens, record.cache_write_tokens = self.cached_tokens, self.cache_write_tokens
        record.reasoning_tokens, record.cost_usd = self.reasoning_tokens, self.cost_usd
        if self.extras or self.terms or self.provider or self.iterations:
            asked = record.billing or Billing()
            record.billing = Billing(
                asked.upstream, self.provider, asked.terms | self.terms, self.extras, tuple(self.iterations)
            )

    def read_openai(self, usage: Json, input_word: str, output_word: str) -> None:
        """Chat Completions' words are "prompt" and "completion", and those of Responses "input" and "output"."""
        self.input_tokens = tokens(usage.get(f"{input_word}_tokens"))
        self.output_tokens = tokens(usage.get(f"{output_word}_tokens"))
        self.cached_tokens = self.cache_write_tokens = self.reasoning_tokens = None
        if type(read := usage.get(f"{input_word}_tokens_details")) is dict:
            self.cached_tokens = tokens(read.get("cached_tokens"))
            self.cache_write_tokens = tokens(read.get("cache_write_tokens"))
            self.extra("input_audio_tokens", read.get("audio_tokens"))
            self.extra("input_image_tokens", read.get("image_tokens"))
            self.extra("cache_write_12h_tokens", table(read.get("cache_write_tokens_details")).get("ttl_12h_tokens"))
        if type(wrote := usage.get(f"{output_word}_tokens_details")) is dict:
            self.reasoning_tokens = tokens(wrote.get("reasoning_tokens"))
            self.extra("output_audio_tokens", wrote.get("audio_tokens"))
            self.extra("output_image_tokens", wrote.get("image_tokens"))
        if not usage.keys() <= _OPENAI_FIELDS:
            self._read_other_servers(usage)
        self._add_unlisted(tokens(usage.get("total_tokens")))

    def _read_other_servers(self, usage: Json) -> None:
        self.cost_usd = stated_cost(usage)
        for name in ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens"):
            if not self.cached_tokens and name in usage:
                self.cached_tokens = tokens(usage[name])
        if not self.cache_write_tokens and "cache_creation_input_tokens" in usage:
            self.cache_write_tokens = tokens(usage["cache_creation_input_tokens"])
        if self.reasoning_tokens is None:
            self.reasoning_tokens = tokens(usage.get("reasoning_tokens"))
        self.extra("output_citation_tokens", usage.get("citation_tokens"))
        self.extra("web_searches", usage.get("num_search_queries"))
        self.term("service_tier", usage.get("service_tier"))

    def _add_unlisted(self, total: int | None) -> None:
        """Grok and Gemini leave reasoning out of the output, and some gateways leave the cache out of the input."""
        if self.input_tokens is None or self.output_tokens is None:
            return
        reasoning, cache = self.reasoning_tokens or 0, (self.cached_tokens or 0) + (self.cache_write_tokens or 0)
        unlisted = (total or 0) - self.input_tokens - self.output_tokens
        if unlisted > 0 and unlisted == cache != reasoning:
            self.input_tokens += unlisted
        elif unlisted > 0:
            self.output_tokens += unlisted
            self.reasoning_tokens = reasoning or unlisted
        elif reasoning > self.output_tokens:
            self.output_tokens += reasoning
        self.output_tokens += self.extras.get("output_citation_tokens", 0)


def stated_cost(usage: Json) -> float | None:
    """The cost in USD, as OpenRouter, Perplexity, xAI or DeepInfra states it."""
    if type(ticks := usage.get("cost_in_usd_ticks")) is int and 0 <= ticks < 2**63:
        return cost(ticks / _TICKS_PER_USD)
    stated = usage.get("cost", usage.get("estimated_cost"))
    charged = cost(stated.get("total_cost") if type(stated) is dict else stated)
    if charged is None:
        return None
    # With the user's own key, OpenRouter charges only its fee, and the provider bills the rest.
    provider = cost(table(usage.get("cost_details")).get("upstream_inference_cost"))
    if usage.get("is_byok", (provider or 0) > charged):
        return None if provider is None else charged + provider
    return charged
