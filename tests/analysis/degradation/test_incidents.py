"""Which drops make one alert."""

from splitvane.analysis.degradation.alerts import Drop, SeriesStatus
from splitvane.analysis.degradation.incidents import follow
from splitvane.analysis.degradation.monitor import DriftState
from splitvane.clock import DAY, utc


def drop(metric, day, until=None, **fields):
    times = {"onset": utc((day - 0.1) * DAY), "fired_at": utc(day * DAY), "resolved_at": until and utc(until * DAY)}
    return Drop(metric=metric, baseline=0.84, current=0.7, **times, **fields)


def after(known, *drops, day=30, evidence=0.0):
    return follow(
        known, DriftState([SeriesStatus(metric="thumbs", evidence=evidence)], list(drops)), {}, utc(day * DAY)
    )


def test_an_alert_lasts_until_the_last_of_its_drops_ends():
    (alert,) = after([], drop("thumbs", 1, 3), drop("quality", 2, 5), drop("thumbs", 4, 6, segment="billing"))
    assert (alert.metric, alert.fired_at, alert.resolved_at) == ("thumbs", utc(DAY), utc(6 * DAY))


def test_drops_apart_in_time_are_two_alerts():
    assert len(after([], drop("thumbs", 1, 2), drop("thumbs", 3))) == 2


def test_an_old_open_alert_does_not_hide_a_later_fall_in_another_metric():
    assert [alert.metric for alert in after([], drop("thumbs", 1), drop("quality", 9))] == ["thumbs", "quality"]


def test_an_alert_keeps_its_identity_when_late_feedback_moves_its_crossing():
    known = after([], drop("thumbs", 2))
    (moved,) = after(known, drop("thumbs", 1.9))
    assert (moved.id, moved.fired_at, moved.resolved_at) == (known[0].id, known[0].fired_at, None)


def test_evidence_that_slips_just_short_of_firing_is_no_recovery():
    known = after([], drop("thumbs", 2))
    assert after(known, evidence=0.9) == known
    assert after(known, evidence=0.1)[0].resolution == "recovered"


def test_a_version_that_is_served_again_and_is_still_bad_fires_again():
    retired = after(after([], drop("thumbs", 2, version="v2")), day=3)
    first, second = after(retired, drop("thumbs", 2, version="v2"))

    assert first.resolution == "no longer watched"
    assert second.id != first.id and second.resolved_at is None
    assert after([first, second], drop("thumbs", 2, version="v2")) == [first, second]


def test_a_new_alert_is_about_the_goal_where_that_fell_too_but_a_told_one_keeps_its_metric():
    found = DriftState(
        [SeriesStatus(metric="task_success", primary=True)], [drop("thumbs", 1), drop("task_success", 1.1)]
    )

    (new,) = follow([], found, {}, utc(2 * DAY))
    (told,) = follow(after([], drop("thumbs", 1)), found, {}, utc(2 * DAY))

    assert (new.metric, new.fired_at, told.metric) == ("task_success", utc(DAY), "thumbs")
