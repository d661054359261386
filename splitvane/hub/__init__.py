"""The hub: it stores records, scores them, reports, alerts and hands down the plan.

`service` starts the parts and mounts their routes. They share one `context.Hub`.
"""
