import itertools

import pytest
from msgspec.structs import replace

from splitvane.analysis.abtest.results import ArmResult, ExperimentResult, MetricResult
from splitvane.analysis.metrics import FEEDBACK
from splitvane.analysis.probes.pairs import PairedResult
from splitvane.analysis.wording import VERDICTS
from splitvane.clock import utc
from splitvane.hub.dashboard.status import status_of

STATES = {"running": None, "paused": "current", "rolled_back": "current", "promoted": "candidate"}


def result(verdict="keep_running", state="running", traffic=1.0, users=100, **paired):
    reason, figures = f"{VERDICTS[verdict]}: the evidence.", {"thumbs": MetricResult()}
    return ExperimentResult(
        state=state,
        verdict=verdict,
        reason=reason,
        winner="candidate" if verdict == "ship" else None,
        harmful=("candidate",) * (verdict == "roll_back"),
        goal="thumbs",
        mde=0.03,
        control="current",
        metrics={"thumbs": FEEDBACK["thumbs"]},
        arms={
            "current": ArmResult(users, users, figures),
            "candidate": ArmResult(users, users, figures, reason=reason, **paired),
        },
        traffic=traffic,
        serving=STATES[state],
        closed_at=utc(1) if state in ("rolled_back", "promoted") else None,
    )


@pytest.mark.parametrize(("verdict", "state", "traffic"), list(itertools.product(VERDICTS, STATES, (0.0, 1.0))))
def test_every_state_gives_its_evidence_and_a_step_that_can_be_taken(verdict, state, traffic):
    status = status_of("tone", result(verdict, state, traffic))
    possible = {"running": "promote rollback ramp", "paused": "promote rollback resume", "promoted": "rollback"}

    assert "the evidence" in status.headline + status.why
    assert status.next_step
    assert status.urged in (None, *possible.get(state, "").split())
    assert status.is_waiting == (verdict == "keep_running" and state == "running" and traffic > 0)


def test_a_run_that_is_paused_at_nobody_is_not_said_to_go_on_by_resuming_alone():
    assert status_of("tone", result(state="paused", traffic=0.0)).next_step.startswith("Ramp up and resume")


@pytest.mark.parametrize(("state", "tone"), [("promoted", "good"), ("rolled_back", "plain")])
def test_an_earlier_run_looks_like_a_success_only_if_its_winner_was_promoted(state, tone):
    earlier = replace(result("ship", state), serving=None, chosen=STATES[state])

    assert status_of("tone", earlier).tone == tone


def test_a_worse_replay_is_not_outweighed_by_a_shadow_that_has_only_begun():
    replay = PairedResult(pairs=200, finding="worse", summary="candidate is worse.")
    status = status_of("tone", result(traffic=0.0, users=0, replay=replay, shadow=PairedResult(pairs=2)))

    assert status.stage == "shadow"
    assert status.why == "candidate is worse."
    assert status.urged is None
