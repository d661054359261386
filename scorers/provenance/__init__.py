"""Provenance: whether an answer's values, and the commands that it claims to have run, are in its evidence.

`scorer` is the entry point. `parse` reads values out of text, `match` checks the answer's values against the
evidence, and `commands` checks its claims to have run something.
"""

from splitvane.scorers.provenance.scorer import Provenance

__all__ = ["Provenance"]
