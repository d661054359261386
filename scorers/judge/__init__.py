"""A model as a judge.

`prompt` words the request, with a conversation that `excerpts` has cut to size. `server` makes the call, within the
`allowance`, and `grades` reads the reply. `panel` is the scorer that joins them. Only `server` imports the slow SDK.
"""
