"""Which arm a user gets: a hash with no state, so every worker and replica agrees."""

import hashlib
import random
from typing import Literal

from splitvane.plan import Arm, Experiment

Reason = Literal["held", "no_user", "pinned", "not_enrolled", "enrolled"]
"""Only an enrolled user's exchanges enter the comparison."""


def position(purpose: str, salt: str, unit: str) -> float:
    """Place a unit in [0, 1). Places for different purposes or salts are independent."""
    # Changing these lines moves users between arms in every running experiment.
    digest = hashlib.sha256(f"{purpose}\0{salt}\0{unit}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def enrolment(experiment: Experiment, user: str) -> float:
    """The user is enrolled once `traffic` is above this, so a ramp only ever adds or removes users."""
    return position("enrol", experiment.salt, user)


def hashed_arm(experiment: Experiment, user: str) -> Arm:
    arms = experiment.arms
    left = position("arm", experiment.salt, user) * sum([arm.weight for arm in arms])
    for arm in arms:
        left -= arm.weight
        if left < 0:
            return arm
    return experiment.compared[-1]


def assign(experiment: Experiment, user: str | None) -> tuple[Arm, Reason]:
    if experiment.held:
        return experiment.arm(experiment.held), "held"
    if user is None:
        return experiment.arm(experiment.control), "no_user"
    if user in experiment.pins:
        return experiment.arm(experiment.pins[user]), "pinned"
    if experiment.traffic < 1 and enrolment(experiment, user) >= experiment.traffic:
        return experiment.arm(experiment.control), "not_enrolled"
    return hashed_arm(experiment, user), "enrolled"


def draw(user: str | None, task: str | None) -> float:
    """In [0, 1), and independent of the arm. A task's exchanges share one, so it is sampled whole or not at all."""
    if task is None:
        return random.random()
    return position("sample", user or "", task)
