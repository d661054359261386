"""The statistics of answers that no user sees.

`differences` is the paired estimate that all of them share. `pairs` compares arms for replay and shadow, and `results`
for one run of a case set. `detector` finds a fall in daily runs, `daily` follows an arm from run to run, and `status`
shows it.
"""
