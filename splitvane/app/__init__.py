"""`splitvane serve`: builds the parts, and runs them as processes.

`roles` says what runs under each role, once `preflight` has found nothing wrong. `supervisor` keeps processes alive,
and `child` is what each of them executes. `replica` is what a proxy's supervisor does with no hub beside it.
"""
