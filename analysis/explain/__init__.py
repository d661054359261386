"""Explains a metric: what its failures share, why an arm differs, and what changed at an incident.

All three questions use one mechanism. `groups` makes thousands of candidate groups from the tasks, with the help of
`topics`. `significance` tests each, clustered by user. `search` keeps those that survive the correction for their
number, and merges the ones that overlap. `questions` says which tests answer each question, and words the `findings`.

`groups` and the modules above it import SciPy and scikit-learn, so import `questions` only where it is called.
"""
