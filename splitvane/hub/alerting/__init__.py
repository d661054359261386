"""Raises, resolves and delivers alerts.

`monitor` runs at the end of each reporting pass. It takes degradation alerts from `drift`, which feeds the detectors
from the store, and every other alert from `conditions`. `context` adds examples and plan changes, and `acceptance`
makes a new level the normal one. `alert_store` keeps the alerts and queues messages, `webhooks` retries those until
they arrive, and `delivery` sends one. `daily_probes` runs the probe cases each day. In a large store, `paced_read`
keeps the slow reads out of the pass.
"""
