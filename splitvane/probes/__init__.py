"""Asks arms for answers that no user sees. Nothing here needs a hub.

`cases` reads and samples a case set, and `drafts` makes cases from production. `runner` takes each case through
`requests`, `calls` and `checks` under each arm, and `daily` does that once a day.

`replay` answers the stored requests that `samples` draws. `pairs` measures two answers to one request, for replay and
shadow, and `comparisons` scores and reads the stored pairs.
"""
