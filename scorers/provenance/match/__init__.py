"""Checks an answer's values against the `evidence`. `figures` runs the checks in this order.

`arithmetic` and `compounds` check several values together, and `matching` each alone. `placement` and `records` find
real values that are given to the wrong thing. `derived_values` tries the rest, with the search in `derivation`.
"""
