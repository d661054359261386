"""Settings for what the hub stores: free text and prices."""

from typing import Annotated

from pydantic import Field

from splitvane.config.base import ConfigTable, Positive, Share

Price = Annotated[float, Field(ge=0, le=1e9)]


class TranscriptsConfig(ConfigTable):
    """Free text: conversations, evidence, comments and judges' reasoning. The numbers outlive it."""

    sample: Share = 1.0
    """The share of conversations kept, beside those that a scorer samples. 0, with no scorers, turns them off."""
    keep_days: Positive = 30
    """When text expires."""
    max_megabytes: Positive = 2048
    """The cap on the disk that text takes. The oldest goes first, and down-voted and flagged conversations last."""


class PriceConfig(ConfigTable):
    """The price of one model, named as its replies name it or by a shell-style pattern, in USD a million tokens."""

    input: Price
    """Input tokens."""
    output: Price
    """Output tokens, reasoning included."""
    cached: Price | None = None
    """Input read from the cache. The default is `input`."""
    cache_write: Price | None = None
    """Input written to the cache. The default is `input`."""
    server_tool: Price | None = None
    """Calls of a tool that the provider runs and bills, such as a web search, in USD a thousand calls."""
