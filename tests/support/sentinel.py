"""A Redis primary and its replica, watched by a Sentinel."""

from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from tests.support.needs import eventually, free_port, program
from tests.support.serving import RedisServer, redis_server

_SENTINEL = """
bind 127.0.0.1
port {port}
dir {folder}
sentinel monitor main 127.0.0.1 {primary} 1
sentinel down-after-milliseconds main 1000
sentinel failover-timeout main 2000
"""


@dataclass
class WatchedRedis:
    sentinel: RedisServer
    servers: list

    @property
    def url(self):
        """The first Sentinel that it names is down."""
        return f"redis+sentinel://127.0.0.1:{self.absent_port},127.0.0.1:{self.sentinel.port}/main/0"

    def __post_init__(self):
        self.absent_port = free_port()

    async def primary(self):
        port = int((await self.sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"))[1])
        return next(server for server in self.servers if server.port == port)

    async def can_fail_over(self):
        return any(
            each[b"flags"] == b"slave" and each.get(b"master-link-status") == b"ok"
            for each in await self.sentinel.call("SENTINEL", "REPLICAS", "main")
        )

    async def kill_primary(self):
        """Wait for the other server to take over, and bring this one back as its replica."""
        await eventually(self.can_fail_over, 60)
        old = await self.primary()
        old.kill()

        async def successor():
            return (found := await self.primary()) is not old and found

        new = await eventually(successor, 60)
        await old.start("--replicaof", "127.0.0.1", str(new.port))


@asynccontextmanager
async def watched_redis(folder):
    async with AsyncExitStack() as stack:
        servers = []
        for name in ("one", "two"):
            (folder / name).mkdir(parents=True)
            servers.append(
                await stack.enter_async_context(redis_server(folder / name, "--repl-diskless-sync-delay", "0"))
            )
        await servers[1].call("REPLICAOF", "127.0.0.1", servers[0].port)

        async def is_in_step():
            return (await servers[1].call("INFO", "replication"))["master_link_status"] == "up"

        await eventually(is_in_step)
        port, config = free_port(), folder / "sentinel.conf"
        config.write_text(_SENTINEL.format(port=port, folder=folder, primary=servers[0].port))
        sentinel = RedisServer(port, [program("redis-sentinel"), config])
        await sentinel.start()
        stack.callback(sentinel.kill)
        yield WatchedRedis(sentinel, servers)
