"""Days of traffic with outcomes, written straight into a local hub's store."""

import itertools
import random

DAY = 86_400
NO_EXPERIMENT = 'upstream = "http://127.0.0.1:9"\n'


class History:
    """Each exchange is another user's. Values follow a level evenly, with no chance in them."""

    def __init__(self, local):
        self.local = local
        self._random = random.Random(0)
        self._due = {}
        self._users = itertools.count()

    def value(self, key, level):
        due = self._due.get(key, 0.5) + level
        self._due[key] = due % 1
        return float(due >= 1)

    def exchanges(self, days, daily=400, arms=(None,), **fields):
        """Spread over the coming days, with the clock moved to each."""
        count = round(days * daily)
        for _ in range(count):
            self.local.clock.time += days * DAY / count
            arm = self._random.choice(arms)
            yield self.local.exchange(f"user-{next(self._users)}", arm, **fields)

    async def live(self, days, daily=400, arms=(None,), segment=None, **levels):
        """Traffic in which each metric has this level, given at once."""
        records = []
        for exchange in self.exchanges(days, daily, arms, segment=segment):
            records.append(exchange)
            for metric, level in levels.items():
                value = self.value((metric, *exchange.arms.values(), segment), level)
                records.append(self.local.feedback(metric, value, id=exchange.id))
        await self.local.add(*records)
        return records


def named(report, name="degradation"):
    return [alert for alert in report.alerts if alert.name == name]


def firing(report):
    return [alert.name for alert in report.alerts if not alert.resolved_at]
