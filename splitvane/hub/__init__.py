"""The hub: it stores records, scores them, reports, alerts and hands down the plan.

`service` starts the parts and mounts their routes. They share one `context.Hub`.

`transport` stores what workers record, at its `prices`, and hands down the plan, which `control` makes from the config
(`reload`) and operators' overrides (`runs`). `reporting` makes each pass's report from `summaries` and `notices`, with
the status of `scoring` and `probing` (built on `probes`) and the alerts of `monitor` (built on `monitoring`).

`api`, `cases`, `data`, `labels`, `sizing`, `metrics`, `dashboard` and `openapi` serve the admin port, behind `access`.
`web` and `submissions` hold the shapes that they take and give.
"""
