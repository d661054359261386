"""Times out silent upstreams with one sweep, which spares resetting a timer at every read."""

import asyncio

SWEEPS_PER_TIMEOUT = 10


class Watch:
    """One call, made by the current task. When the sweep finds it silent, it cancels that task."""

    __slots__ = ("caller", "expired", "quiet_sweeps", "task")

    def __init__(self, caller: asyncio.Transport | None) -> None:
        self.caller = caller
        self.task = asyncio.current_task()
        self.expired = False
        self.quiet_sweeps = 0
        """The call sets this to 0 whenever bytes move."""

    def timed_out(self) -> bool:
        """On a CancelledError: whether the sweep alone caused it. If so, the task may go on."""
        return self.expired and self.task is not None and self.task.uncancel() == 0


class Silence:
    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self.watched: set[Watch] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._timeout_seconds / SWEEPS_PER_TIMEOUT)
            for watch in self.watched:
                # While a slow caller holds the reply up, nobody is listening to the upstream.
                held_up = watch.caller and not watch.caller.is_closing() and watch.caller.get_write_buffer_size()
                watch.quiet_sweeps = 0 if held_up else watch.quiet_sweeps + 1
                if watch.quiet_sweeps > SWEEPS_PER_TIMEOUT and watch.task and not watch.expired:
                    watch.expired = watch.task.cancel()
