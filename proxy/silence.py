"""Times out silent upstreams with one sweep, as a timer that every read resets would cost a fifth of a stream."""

import asyncio
from dataclasses import dataclass

SWEEPS_PER_TIMEOUT = 10


@dataclass(slots=True, eq=False)
class Watch:
    deadline: asyncio.Timeout
    """The call runs inside this, which has no time until the sweep gives it one."""
    caller: asyncio.Transport | None
    quiet_sweeps: int = 0
    """The call sets this to 0 whenever bytes move."""


class Silence:
    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.watched: set[Watch] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self.timeout_seconds / SWEEPS_PER_TIMEOUT)
            for watch in self.watched:
                # While a slow caller holds the reply up, nobody is listening to the upstream.
                held_up = watch.caller and not watch.caller.is_closing() and watch.caller.get_write_buffer_size()
                watch.quiet_sweeps = 0 if held_up else watch.quiet_sweeps + 1
                if watch.quiet_sweeps > SWEEPS_PER_TIMEOUT and watch.deadline.when() is None:
                    watch.deadline.reschedule(0)
