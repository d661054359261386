"""The hub's DuckDB store.

`database` opens it and runs work on its threads, and `upgrade` applies `migrations/`. Every other file holds plain
functions of a connection. `ingest` writes records, and has `feedback_join` join feedback to what it is about.
`changes` tells readers what is new since they last looked, and `key_index` finds rows by user, task or target.
The rest have one subject each:

- Records: `background`, `keys`, `texts`, `message_parts` and `state`.
- Results: `user_rows`, `traffic`, `history`, `rated_tasks` and `traces`.
- Monitoring: `series`, `traffic_gaps`, `alerts` and `probes`.
- Scoring: `score_queue`, `scoring_history`, `scores`, `labels` and `pairs`.
- Conversations: `answers`, `exchanges`, `timeline`, `search_index` and `search_filters`.
- Upkeep: `expiry`, `erasure`, `late_records`, `export` and `salvage`.
"""
