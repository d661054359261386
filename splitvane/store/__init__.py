"""The hub's DuckDB store.

`database` opens it and runs work on its threads, and `upgrade` applies `migrations/`. Every other file holds plain
functions of a connection. `ingest` writes records, and has `feedback_join` join feedback to what it is about.
`changes` tells readers what is new since they last looked. The rest read or maintain one subject each.
"""
