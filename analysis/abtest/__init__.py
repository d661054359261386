"""A/B tests: from each user's sums to a verdict.

`user_sums` and `estimates` sum up each metric over users, counting only the tasks that `arrival` finds old enough, and
`covariates` reduce the goal's variance. `goal` and `guardrails` test a challenger against the `boundaries`,
`bias_checks` looks for what could mislead, `verdict` rules, and `forecast` says how long there is to wait.
`comparison.decide` takes one such look at a `design`, and returns the `results` with their `figures`. `rows` and
`observations` bring a table to the same decision, and `sizing` says how many users it needs. `totals`
keeps the sums that a live run adds to, and `scales` settles the range of a metric that declares none.
"""
