"""An LLM as a judge.

`prompt` writes the request, with a conversation that `excerpts` has cut to size. `client` makes the call, within the
`budget`, and `grades` reads the reply. `panel` is the scorer that joins them. Only `client` imports the slow SDK.
"""
