"""Catches a drop in quality that raises no error.

`series` holds one metric's observations in order. `baseline` learns from them what is normal, and `detector` gathers
the evidence of a drop. A `panel` runs the detectors of one served version, and `incidents` makes one alert of the drops
that belong together. `backtest` does all this to a history, as the hub does to live traffic.
"""
