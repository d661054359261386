"""Scores sampled exchanges, off the request path.

`worker` moves work from the store's queue to the scorers, and `results` their results into the store. `service` is
what the hub holds: the worker, its status, and the routes, of which `rescore` has the estimate.
"""

from splitvane.hub.scoring.service import Scoring

__all__ = ["Scoring"]
