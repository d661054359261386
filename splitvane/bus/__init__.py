"""How records go up to the hub, and how the plan comes down.

Workers know only their data `folder`. They append to its `journal`, by way of a `crash_buffer`, read its `planfile`,
and note in `workers` which plan they serve. On one machine the hub works on the same files. With replicas, each one's
`shipper` joins its folder to the hub through a Redis `stream`. `status`, `series` and `readiness` say how a folder and
its workers are doing. `journal_file` rebuilds a damaged journal from what `salvage` can read, and `redis_client`
connects to one server or through Sentinels.
"""
