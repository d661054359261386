"""The demo: simulated people and models around the real proxy, scorers and analysis.

`world` is the simulated company, `model` and `judge` are its language models, and `users` are its engineers and their
agent. `install` writes a config for them and `history` gives its store a past. `story` runs it all, and
`exit_with_parent` ends the server when the demo ends.
"""
