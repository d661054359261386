"""The hub: it stores records, scores them, reports, alerts and hands down the plan.

`service` builds the parts, mounts their routes and runs their jobs. They share one `context.Hub`. Each package has one
job:

- `control` makes the plan from the config and operators' actions, and publishes it to workers.
- `ingest` stores what workers have recorded.
- `scoring` scores stored answers, and takes people's labels.
- `reporting` makes each pass's report.
- `alerting` watches quality and the system's health, and delivers alerts.
- `explaining` finds the groups of tasks behind a result.
- `retention` expires, erases, exports and backs up data.
- `api` and `dashboard` serve the admin port.
"""
