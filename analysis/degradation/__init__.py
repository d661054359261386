"""Drift detection: finds a drop in quality that raises no error.

`series` holds one metric's observations, in the order of their exchanges. `baseline` learns their normal level, and
`delays` how late good and bad outcomes are reported. A `detector` runs CUSUM tests on one series, and a `monitor` runs
the detectors of one metric. `incidents` groups related drops into the `alerts` that every interface shows. `backtest`
does all this to a recorded history, as the hub does to live traffic.
"""
