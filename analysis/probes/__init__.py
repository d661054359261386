"""The statistics of probes: `results` sums up one run, `detector` finds a fall in daily runs, and `status` shows it."""
