"""Provenance: whether an answer's values, and the commands that it claims to have run, are in its evidence.

`scorer` is the way in. For values, `reading` finds them in any text (with `units`, `dates` and `values`), `prose` keeps
those that the answer asserts, and `evidence` indexes the rest of the transcript. `figures` then gives each a verdict,
by `matching` it, by its `placement`, by the `working` shown or by a possible `derivation`. For commands, `claims` finds
what the answer says was run, and `commands` what really was.
"""

from splitvane.scorers.provenance.scorer import Provenance

__all__ = ["Provenance"]
