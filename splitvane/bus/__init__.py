"""How records go up to the hub, and how the plan comes down.

Workers know only their data `folder`: they append to its `journal`, by way of a `stash`, and read its `planfile`. On
one machine the hub works on the same files. With replicas, each one's `courier` joins its folder to the hub through a
Redis `stream`. `status`, `series` and `readiness` say how a folder and its workers are doing.
"""
