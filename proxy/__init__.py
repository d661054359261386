"""The workers: they relay traffic, take feedback and write records, and never wait for the hub.

`server` takes a request. `relay` carries it: `routing` finds its arms (by `targeting` and `assignment`), `upstreams`
sends it on, `replies` brings the answer back (a stream by `flow`), and `tape` makes a record for the `recorder`.
`feedback` serves `/splitvane/`, `access` says who may call, and `worker` puts one process together.
"""
