"""The one draw that decides what is kept and scored."""

from splitvane.proxy.assignment import position


def draw(user: str | None, task: str | None, exchange_id: str) -> float:
    """In [0, 1), and independent of the arm. A task's exchanges share one, so it is sampled whole or not at all."""
    if task is None:
        return position("sample", "", exchange_id)
    return position("sample", user or "", task)
