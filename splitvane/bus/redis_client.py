"""Makes the Redis client for a config's address: one server, or the primary that Sentinels name."""

from typing import Any
from urllib.parse import unquote, urlsplit

from redis import RedisError
from redis.asyncio import ConnectionPool, Redis, Sentinel
from redis.asyncio.connection import parse_url

from splitvane.config import secrets
from splitvane.config.root import Config
from splitvane.errors import UserError

TIMEOUT_SECONDS = 3
SENTINEL_TIMEOUT_SECONDS = 1
SENTINEL_PORT = 26379

_TIMEOUTS = ("socket_timeout", "socket_connect_timeout")
_REPLY_SHAPES = ("decode_responses", "legacy_responses")


def redis_client(config: Config) -> Redis:
    """It connects when it is first used. Mistakes in the address are found now."""
    url = config.redis or ""
    is_sentinel = urlsplit(url).scheme.endswith("+sentinel")
    options = dict.fromkeys(_TIMEOUTS, TIMEOUT_SECONDS) | {"password": secrets.redis_password(config)}
    try:
        client = _through_sentinels(url, options, config) if is_sentinel else _direct(url, options)
        pool: Any = client.connection_pool
        pool.make_connection()
    except (ValueError, TypeError, RedisError) as error:
        example = "redis+sentinel://host1:26379,host2:26379/mymaster/0" if is_sentinel else "redis://host:6379/0"
        raise UserError(f'redis is "{url}": {error}. Write it like "{example}".') from None
    return client


def _options_in(url: str) -> dict[str, Any]:
    """Less those that change the shape of replies. RESP3 is the default, and only naming it has that effect."""
    found = parse_url(url).items()
    return {key: value for key, value in found if key not in _REPLY_SHAPES and (key, str(value)) != ("protocol", "3")}


def _direct(url: str, options: dict[str, Any]) -> Redis:
    return Redis.from_pool(ConnectionPool(**options | _options_in(url)))


def _through_sentinels(url: str, options: dict[str, Any], config: Config) -> Redis:
    parts = urlsplit(url)
    user, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    if not service:
        raise ValueError("it lacks the name under which the Sentinels know the primary")
    options = options | _options_in(f"redis://{user}{at}/{database}?{parts.query}")
    if parts.scheme.startswith("rediss"):
        options["ssl"] = True
    own = {key: value for key, value in options.items() if key.startswith("ssl") or key == "protocol"}
    own |= dict.fromkeys(_TIMEOUTS, SENTINEL_TIMEOUT_SECONDS)
    own |= {"password": secrets.sentinel_password(config)}
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not all(each.hostname for each in addresses):
        raise ValueError("it lacks a Sentinel's host")
    sentinel: Any = Sentinel(
        [(str(each.hostname), each.port or SENTINEL_PORT) for each in addresses], sentinel_kwargs=own
    )
    primary: Redis = sentinel.master_for(unquote(service), **options)
    return primary
