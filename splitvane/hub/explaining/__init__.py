"""Explains metrics from stored traffic, apart from the reporting pass.

`tasks` reads a sample of tasks and reduces their transcripts to traits. `service` takes the question, has
`analysis.explain` answer it, and keeps the one finding that is shown with each alert and each `ship`.
"""
