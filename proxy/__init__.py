"""The workers: they relay traffic, take feedback and write records, and never wait for the hub.

In from the caller: `listener` accepts a connection, `access` says who may call, `server` dispatches a request, and
`bodies` reads it within the budget that `memory` keeps. `offload` takes work on large bodies off the event loop.

`relay` carries it. `routing` finds its arms (by `matching` and `assignment`), `ids` names the exchange, and `headers`
picks what crosses. `upstream` sends it on a `connection` from the `pool`, whose `reply_parser` reads the answer.
`replies` writes that to the caller, and `websockets` carries a caller's frames the other way. `capture` watches it pass
and makes a record, which the `recorder` takes to the journal.

`messages` picks out what is new in a transcript, and `shadow` repeats a request for the challengers.

`feedback` takes what callers post, `observations` checks each item, and `feedback.js` is the element that posts from
a web page. `flags` tells an app a user's arm. `worker` puts one process together.
"""
