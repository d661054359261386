"""The hub's DuckDB store.

`database` opens it and runs work on its threads. Every other file holds plain functions of a connection: `ingest`
writes records, `targets` joins feedback to what it is about, and the rest read or tend one subject each.
"""
