"""The admin API.

`web` declares routes, `access` says who may call them, and `openapi` describes them. `experiments`, `search` and
`probe_cases` hold the routes that no other package of the hub owns.
"""
