"""These tests run on the loop that workers use, whose transports buffer and pause in ways of their own."""

import uvloop


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}
