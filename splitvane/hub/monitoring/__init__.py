"""The parts of `hub.monitor`.

`watching` feeds the degradation detectors from the store, `context` adds to their alerts what a responder wants next,
and `acceptance` restarts them from a new normal. `conditions` finds everything else that deserves an alert. `ledger`
keeps the alerts, and `webhooks` delivers them as `messages` words them.
"""
