"""When the delay of outcomes counts as known."""

import numpy as np
import pytest

from splitvane.analysis.abtest.arrival import learn_arrival
from splitvane.clock import DAY


@pytest.mark.parametrize(("reports", "known"), [(12, False), (1200, True)])
def test_a_few_late_reports_need_a_longer_run_to_show_the_usual_delay(reports, known):
    delays = np.linspace(0.1, 1, 12) * DAY, np.full(12, reports / 12)

    arrival = learn_arrival({("a", False): delays, ("b", False): delays}, ["a", "b"], 2 * DAY)

    assert arrival.known == known
