"""The dashboard: pages rendered on the server from the one `Report`, with no build step and nothing from the network.

`pages` holds the routes. `experiments`, `health`, `explaining`, `answers`, `labelling` and `first_request` gather what
a page shows. `status` says where an experiment stands and what to do next. `comparing`, `changes`, `marking` and
`charts` arrange the evidence, and `rendering` fills `templates/`. A page changes nothing by itself: its buttons post to
the admin API, through `static/dashboard.js`.
"""
