"""The workers: they relay traffic, take feedback and write records, and never wait for the hub.

`server` takes a request. `relay` carries it: `routing` finds its arms (by `targeting` and `assignment`), `upstreams`
sends it on, `replies` brings the answer back (a stream by `flow`), and `tape` makes a record for the `recorder`.
On the way, `bodies` reads within limits, `headers` picks what crosses, `outgoing` writes the request, `ids` and
`sampling` name and draw the exchange, `connections` and `silence` notice an upstream that fails, and `thinking` mends
one refusal. `websockets` relays unread.

`feedback` takes what callers post, and `observations` checks it. `access` says who may call, and `worker` puts one
process together.
"""
