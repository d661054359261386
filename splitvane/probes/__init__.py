"""Running a case set, which needs no store and so also serves `splitvane probe`.

`cases` reads and samples the file, in any of its `spellings`, and `runner` takes each case through `requests`, `calls`
and `checks` under each arm. `daily` follows an arm from run to run, and `drafts` makes new cases from production.
"""
