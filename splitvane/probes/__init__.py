"""Asks arms for answers that no user sees. Nothing here needs a hub.

`cases` reads and samples a case set, and `drafts` makes cases from production. `runner` takes each case through
`requests`, `calls` and `checks` under each arm, and `daily` does that once a day.
"""
