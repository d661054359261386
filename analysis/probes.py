"""Results of running a case set."""

import msgspec


class ProbeStatus(msgspec.Struct, frozen=True):
    """The daily probe of one arm."""

    experiment: str
    arm: str
