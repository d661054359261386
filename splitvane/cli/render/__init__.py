"""Writes results for a terminal, as Markdown or as JSON.

`layout`, `probes` and `demo` choose the words, and `printing` gives them a form. `escapes` keeps users' text from
driving the terminal, and `progress` is the progress bar.
"""
