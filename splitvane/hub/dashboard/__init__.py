"""The dashboard: pages rendered on the server from the one `Report`, with no build step and nothing from the network.

`pages` holds the routes. `experiments`, `health` and `answers` gather what a page shows, with `comparing`, `changes`,
`marking` and `charts` to arrange it, and `rendering` fills `templates/`. A page changes nothing by itself: its buttons
post to the admin API, through `static/dashboard.js`.
"""
