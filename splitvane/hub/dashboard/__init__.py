"""The dashboard: pages rendered on the server from the one `Report`, with no build step and nothing from the network.

`pages` holds the routes. `experiments`, `health`, `answers`, `labelling` and `first_request` gather what a page shows.
`comparing`, `changes`, `marking` and `charts` arrange it, and `rendering` fills `templates/`. A page changes nothing by
itself: its buttons post to the admin API, through `static/dashboard.js`.
"""
