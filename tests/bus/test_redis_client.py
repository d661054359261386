"""Redis's address in each of its forms, and a primary that changes."""

import asyncio
from contextlib import aclosing, suppress

import pytest

from splitvane.bus.stream import Stream, StreamError
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.records import Delivery
from tests.support.needs import eventually
from tests.support.sentinel import watched_redis
from tests.support.serving import redis_server

DELIVERY = Delivery("journal", 1, 1, b"payload")


def stream_at(url, **settings):
    return aclosing(Stream(Config(upstream="http://unused", redis=url, **settings)))


async def sends(stream):
    with suppress(StreamError):
        return await stream.send([DELIVERY])


@pytest.mark.parametrize("query", ["protocol=3", "protocol=2", "decode_responses=true", "legacy_responses=false"])
async def test_options_that_reshape_replies_change_nothing(tmp_path, query):
    async with redis_server(tmp_path) as redis, stream_at(f"{redis.url}?{query}") as stream:
        entry = await stream.send([DELIVERY])

        assert await stream.receive(10, 2**20) == ([entry], [DELIVERY])


async def test_a_read_stops_at_its_limit_in_bytes_and_unacknowledged_entries_come_first(tmp_path):
    async with redis_server(tmp_path) as redis, stream_at(redis.url) as stream:
        entries = [await stream.send([Delivery("j", number, 1, bytes(1000))]) for number in range(1, 6)]

        assert (await stream.receive(10, 1500))[0] == entries[:2]
        assert (await stream.receive(10, 2**20))[0] == entries[:2]
        await stream.acknowledge(entries[:2], {})
        assert (await stream.receive(10, 2**20))[0] == entries[2:]


@pytest.mark.parametrize(
    "url", ["redis+sentinel://127.0.0.1:26379", "redis+sentinel:///main", "redis+sentinel://127.0.0.1:x/main/0"]
)
def test_a_faulty_sentinel_address_gets_an_example(url):
    with pytest.raises(UserError, match="Write it like"):
        stream_at(url)


async def test_a_name_that_moves_to_a_new_primary_is_followed(tmp_path):
    async with redis_server(tmp_path) as old, redis_server(tmp_path) as new:
        ports = [old.port]

        async def pipe(reader, writer):
            with suppress(ConnectionError):
                while data := await reader.read(2**16):
                    writer.write(data)
            writer.close()

        async def endpoint(reader, writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", ports[-1])
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

        async with (
            await asyncio.start_server(endpoint, "127.0.0.1", 0) as server,
            stream_at(f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}/0") as stream,
        ):
            assert await sends(stream)
            ports.append(new.port)
            await old.call("REPLICAOF", "127.0.0.1", new.port)

            await eventually(lambda: sends(stream))
            assert await new.call("XLEN", "splitvane:records") == 1


async def test_sentinels_with_a_password_of_their_own_name_the_primary(tmp_path, monkeypatch):
    monkeypatch.setenv("SENTINEL_PASSWORD", "theirs")
    async with watched_redis(tmp_path) as redis:
        await redis.sentinel.call("ACL", "SETUSER", "default", "resetpass", ">theirs")
        async with (
            stream_at(redis.url) as refused,
            stream_at(redis.url, sentinel_password_env="SENTINEL_PASSWORD") as stream,
        ):
            assert not await sends(refused)
            assert await sends(stream)
