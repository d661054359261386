"""Builds the one `Report`.

`reporter` makes each pass. `counting` keeps the runs' totals current, and `aggregates` and `summaries` say what users
add to them. `notices` finds set-up problems. `prometheus` and `traces` export results, and `sizing` plans from them.
`archive` keeps closed runs and finished experiments.
"""
