"""`splitvane serve`: builds the parts, and runs them as processes.

`roles` says what runs under each role, once `preflight` has found nothing wrong. `supervision` starts and stops a
proxy's processes in order, `supervisor` keeps each alive, and `child` is what each executes. `restart` hands the port
and the workers to a new version. `replica` is what a proxy's supervisor does with no hub beside it.
`scorer` is the process that scores for a hub elsewhere. `memory` sets up their allocator and garbage collector.
"""
