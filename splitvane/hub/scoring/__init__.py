"""Scores sampled exchanges, off the request path.

`worker` moves work from the store's queue to the scorers, and `results` their results into the store. `service` is
what the hub holds: the worker, its status, and the routes, of which `rescore` has the estimate. `submissions` has
the shapes of answers that are handed in, and `labels` takes people's ratings. `pairs` does the hub's part of replay
and shadow.
"""
